import json
import os
import random
import zipfile
from pathlib import Path

import pytest
import torch

from kernellab import UsageError
from kernellab._formats.spirv_dump.description import read_description
from kernellab._formats.spirv_dump.reading import read_recording
from kernellab._formats.spirv_dump.tensors import load_tensor
from kernellab._model.replay import Replay


def read(folder, outputs=None, expected=()):
    return read_recording(
        Replay(folder=str(folder), others=[], outputs=outputs, expected=expected, tolerance=None)
    )


def edit(folder, change):
    content = json.loads((folder / "args_data.json").read_text())
    change(content)
    (folder / "args_data.json").write_text(json.dumps(content))


def argument(index, **changes):
    return lambda folder: edit(folder, lambda c: c["argument_list"][index].update(changes))


def key(**changes):
    return lambda folder: edit(folder, lambda content: content.update(changes))


def cut(name):
    return lambda folder: os.truncate(folder / name, (folder / name).stat().st_size // 8 * 4)


def link_out(folder):
    (folder / "tensor_0.pt").rename("outside.pt")
    (folder / "tensor_0.pt").symlink_to("../outside.pt")


DAMAGE = {
    "scale.spv is not a whole SPIR-V module: it is cut off": cut("scale.spv"),
    "tensor_1.pt is not a whole .pt file": cut("tensor_1.pt"),
    "the JSON ends too early": lambda folder: (folder / "args_data.json").write_text('{"gridX": 1'),
    "no file dump/tensor_1.pt": lambda folder: (folder / "tensor_1.pt").unlink(),
    "Cannot read dump/scale.spv": lambda folder: (folder / "scale.spv").unlink(),
    "'../scale.spv' leads out": key(spv_name="../scale.spv"),
    "'/tmp/x.pt' leads out": argument(0, name="/tmp/x"),
    "'tensor_0.pt' leads out": link_out,
    "at `gridY`": key(gridY=-1),
    "missing required field `kernel_name`": key(kernel_name=""),
    "no kernel 'scal'. Did you mean 'scale'": key(kernel_name="scal"),
    "is 128, and dump/scale.spv was compiled for 64": key(num_warps=8),
    "build_flags holds '-Xclang'": key(build_flags="-Xclang -load"),
    "holds torch.float32, and args_data.json says torch.float16": argument(0, dtype="torch.half"),
    "is of type i64, where dump/scale.spv takes a number of type i32": argument(4, ctype="i64"),
    "cannot hold 4294967296": argument(4, value=2**32),
    "has no value": argument(4, value=None),
    "unknown ctype 'int32'": argument(4, ctype="int32"),
    "lists 4 arguments": lambda folder: edit(folder, lambda c: c["argument_list"].pop()),
    "Size mismatch": lambda folder: torch.save(torch.zeros(999), folder / "expected.pt"),
    "holds a dict": lambda folder: torch.save({}, folder / "expected.pt"),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_dump_is_refused_clearly(scale, message):
    DAMAGE[message](folder := scale())
    with pytest.raises(UsageError) as refusal:
        read(folder, expected=["expected.pt"])
    assert message in str(refusal.value)


def test_the_command_exits_with_2_and_no_traceback(scale, cli):
    cut("scale.spv")(folder := scale())
    for arguments, message in [
        ([folder], "cut off"),
        (["."], "Did you mean dump?"),
        (["nowhere"], "There is no folder nowhere"),
        ([folder, "--out", folder], "would replace the saved tensors"),
        ([folder, "--rtol", "-1"], "rtol must be"),
    ]:
        done = cli("replay", *arguments)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
        assert message in done.stderr


def test_outputs_are_what_the_module_may_write(scale):
    assert read(scale()).outputs == ["tensor_2"]
    with pytest.raises(UsageError, match="Did you mean 'tensor_2'"):
        read(scale(), outputs=["tensor2"])


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("gridX", "GridX").replace('"tensor"', '" Tensor"').encode(),
        lambda text: text.replace('"build_flags": ""', '"build_flags": null').encode(),
        lambda text: text.replace('"build_flags": "",', '"num_ctas": 1,').encode(),
        lambda text: text.replace(": 8,", ': "8",').replace(": 1000", ': "1000"').encode(),
    ],
    ids=["windows", "letter case", "null", "the first version", "quoted numbers"],
)
def test_files_as_people_save_them_read_like_clean_ones(scale, saved):
    clean = read_description(folder := scale())
    text = (folder / "args_data.json").read_text()
    assert saved(text) != text.encode()
    (folder / "args_data.json").write_bytes(saved(text))
    assert read_description(folder) == clean


def test_no_value_in_the_description_gets_past_its_errors(scale):
    text, chance = ((folder := scale()) / "args_data.json").read_text(), random.Random(0)
    odd = [None, "", "x", "\0", "..", "a" * 5000, -1, 0, 1.5, 1e999, 10**400, True, [], {}, [[]]]
    refused = 0
    for _ in range(300):
        content = json.loads(text)
        place = chance.choice([content, *content["argument_list"]])
        place[chance.choice(list(place))] = chance.choice(odd)
        (folder / "args_data.json").write_text(json.dumps(content))
        try:
            read(folder)
        except UsageError:
            refused += 1
    assert 150 < refused < 300


def test_a_pt_file_runs_no_code(tmp_path):
    class Mischief:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save(Mischief(), tmp_path / "x.pt")
    with pytest.raises(UsageError, match="could run code"):
        load_tensor(tmp_path / "x.pt")
    assert not (tmp_path / "ran").exists()


def test_a_tensor_that_was_saved_from_an_xpu_loads(tmp_path):
    torch.save(torch.arange(4.0), tmp_path / "cpu.pt")
    with (
        zipfile.ZipFile(tmp_path / "cpu.pt") as old,
        zipfile.ZipFile(tmp_path / "x.pt", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"\x03\0\0\0cpu", b"\x05\0\0\0xpu:0"))
    assert b"xpu:0" in (tmp_path / "x.pt").read_bytes()
    assert load_tensor(tmp_path / "x.pt").tolist() == [0, 1, 2, 3]
