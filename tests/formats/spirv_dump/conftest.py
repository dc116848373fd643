import importlib.util
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch


@pytest.fixture(scope="session")
def modules(require, tmp_path_factory):
    """A folder of .spv files that Triton for Intel GPUs has just compiled."""
    require(importlib.util.find_spec("pyopencl"), "pyopencl")
    python = require(os.environ.get("KERNELLAB_XPU_PYTHON"), "triton-xpu")
    folder = tmp_path_factory.mktemp("modules")
    script = Path(__file__).with_name("xpu_kernels.py")
    environment = {"PATH": os.environ["PATH"], "TRITON_CACHE_DIR": str(folder / "cache")}
    subprocess.run([python, script, folder], check=True, env=environment)
    return folder


@pytest.fixture
def dump(modules, tmp_path, monkeypatch):
    """Writes a dump as Triton does. Keywords replace those of args_data.json."""
    monkeypatch.chdir(tmp_path)

    def dump(kernel, *arguments, grid=(1, 1, 1), expected=None, folder="dump", **changes):
        described = json.loads((modules / "kernels.json").read_text())[kernel]
        (folder := Path(folder)).mkdir(exist_ok=True)
        shutil.copy(modules / described["spv_name"], folder)
        listed = []
        for value, ctype in zip(arguments, described.pop("ctypes"), strict=True):
            if isinstance(value, torch.Tensor):
                name = f"tensor_{sum(item['type'] == 'tensor' for item in listed)}"
                torch.save(value, folder / f"{name}.pt")
                item = {"name": name, "type": "tensor", "dtype": str(value.dtype)}
            else:
                item = {"name": f"scalarArg_{len(listed)}", "type": "scalar", "value": value}
            listed.append(item | {"ctype": ctype})
        if expected is not None:
            torch.save(expected, folder / "expected.pt")
        sizes = dict(zip(("gridX", "gridY", "gridZ"), grid, strict=True))
        content = sizes | described | {"argument_list": listed} | changes
        (folder / "args_data.json").write_text(json.dumps(content, indent=4))
        return folder

    return dump


@pytest.fixture
def scale(dump):
    """A dump of out = 3x - y over 1,000 elements, with its expected.pt."""
    x, y = torch.randn(2, 1000, generator=torch.Generator().manual_seed(0)).unbind()

    def scale(kernel="scale", out=None, expected=3 * x - y, **changes):
        out = torch.zeros(1000) if out is None else out
        arguments = (x.clone(), y.clone(), out, 3.0, 1000)
        return dump(kernel, *arguments, grid=(8, 1, 1), expected=expected, **changes)

    scale.answer = 3 * x - y
    return scale
