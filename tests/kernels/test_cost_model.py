import re
import shutil
import subprocess
from pathlib import Path

import pytest

from kernellab.kernels.gemm import cost_model, with_cuda
from kernellab.kernels.gemm.cost_model import Product, Schedule
from kernellab.kernels.scaled_gemm import with_cuda as scaled

MULTIPROCESSORS = 132
TILES = [
    Schedule(m, n, parts=p) for m in range(8, 257, 8) for n in (64, 128, 192, 256) for p in (1, 2)
]


def blocks_for(m, n, k):
    product = Product(1, m, n, 2 * k)
    chosen = with_cuda._plan(product, MULTIPROCESSORS)
    return chosen, chosen.clusters(product) * chosen.cluster


@pytest.mark.parametrize(("m", "n"), [(1536, 1536), (2240, 6656), (640, 5120), (5000, 3000)])
def test_the_last_wave_is_nearly_full(m, n):
    chosen, blocks = blocks_for(m, n, 4096)
    room = -(-blocks // MULTIPROCESSORS) * MULTIPROCESSORS * chosen.rows * chosen.columns
    assert m * n * chosen.parts / room > 0.85


def test_a_deep_product_with_few_tiles_is_split_and_fits_one_wave():
    chosen, blocks = blocks_for(16, 1024, 16384)
    assert chosen.rows == 16
    assert chosen.parts >= 4
    assert 64 <= blocks <= MULTIPROCESSORS


def test_a_tile_too_large_to_loop_has_a_block_of_its_own():
    product = Product(1, 4096, 4096, 8192)
    assert cost_model.blocks(Schedule(192, 256), product, MULTIPROCESSORS) == 22 * 16


@pytest.mark.parametrize(
    ("module", "file", "names", "schedules", "restated"),
    [
        (with_cuda, "pipeline.cuh", ["LOOPS"], TILES, lambda schedule: schedule.loops),
        (
            scaled,
            "hopper.cu",
            ["GROUPS", "IN_FLIGHT"],
            scaled._SCHEDULES,
            lambda s: 2 - (s[:2] in scaled._WAITING),
        ),
    ],
)
def test_the_host_restates_the_kernels_rule(module, file, names, schedules, restated, require):
    """The C++ compiler evaluates the kernel's own expressions, for every schedule."""
    text = Path(module.__file__).with_name(file).read_text()
    [side] = re.findall(
        r"\bSIDE = (\d+)", (Path(module.__file__).parents[1] / "operands.cuh").read_text()
    )
    rule = ", ".join(re.search(rf"constexpr \w+ ({name} = [^,;]+)", text)[1] for name in names)
    checks = [
        f"{{ constexpr int SIDE = {side}, BM = {s.rows}, BN = {s.columns}, PARTS = {s.parts}, "
        f'{rule}; static_assert({names[-1]} == {int(restated(s))}, "{s}"); }}'
        for s in schedules
    ]
    command = [require(shutil.which("g++"), "g++"), "-fsyntax-only", "-xc++", "-"]
    source = "\n".join(["void check() {", *checks, "}"])
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert (len({*map(restated, schedules)}), done.returncode) == (2, 0), done.stderr


def test_large_clusters_do_not_fill_the_gpu():
    assert cost_model.waves(66, 2, MULTIPROCESSORS) == 1
    assert cost_model.waves(33, 4, MULTIPROCESSORS) == 2
    assert cost_model.waves(3, 8, multiprocessors=4) == 3


def test_two_waves_are_made_even():
    product = Product(1, 128, 134 * 128, 4096)
    assert cost_model.blocks(Schedule(128, 128), product, MULTIPROCESSORS) == 67


def test_layers_are_used_only_where_tiles_are_few():
    tiles = ((128, 256, "large"), (64, 128, "small"))
    assert cost_model.in_layers(tiles, Product(1, 8192, 8192, 8192), 132) == (tiles[0], 1)
    assert cost_model.in_layers(tiles, Product(1, 256, 256, 65536), 132)[1] > 8
