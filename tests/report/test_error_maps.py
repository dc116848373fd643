import random

import msgspec
import pytest
import torch

import kernellab as kl
from kernellab._check.diagnosis import error_map
from kernellab._model.run import ErrorMap


def test_a_map_is_small_and_marks_just_the_cells_that_are_off(device):
    chance = random.Random(0)
    for _ in range(40):
        shape = [chance.choice([1, 2, 31, 33, 100]) for _ in range(chance.randrange(3))]
        shape.append(chance.choice([2, 32, 129, 1000]))
        off = torch.zeros(shape, dtype=torch.bool, device=device)
        places = [tuple(map(chance.randrange, shape)) for _ in range(3)]
        for place in places:
            off[place] = True
        found = msgspec.json.decode(msgspec.json.encode(error_map("y", off)), type=ErrorMap)
        assert sum(map(len, found.cells)) <= 1024
        marked = {
            (r, c) for r, row in enumerate(found.cells) for c, d in enumerate(row) if d != "0"
        }
        height, width = found.cell
        assert marked == {((0, *place)[-2] // height, place[-1] // width) for place in places}


def test_only_a_cell_that_is_all_off_reads_nine():
    off = torch.ones(64, 1025, dtype=torch.bool)
    off[0, 0] = False
    assert error_map("y", off).cells == ["8" + "9" * 16, *["9" * 17] * 31]


def test_a_damaged_map_is_refused_with_its_place(tmp_path):
    damaged = ErrorMap("y", [2], (1, 1), ["0x"])
    run = kl.Run(problem="p", case={}, impl="a", verdict="wrong", error_map=damaged)
    kl.Result([run]).save(tmp_path / "r.json")
    with pytest.raises(kl.UsageError, match=r"runs\[0\].error_map.cells\[0\]"):
        kl.load(tmp_path / "r.json")
