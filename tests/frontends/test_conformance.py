"""What holds for every language: with no GPU, a kernel becomes a binary that can be stored."""

import importlib.util
import shutil
from functools import partial
from pathlib import Path

import pytest

import kernellab as kl
from kernellab import _frontends
from kernellab._frontends.mlir.tools import find_tool
from kernellab._results.build_folder import read_folder
from kernellab._toolchains import exo

EXAMPLES = Path(__file__).parents[2] / "examples"
FRONTENDS = sorted(
    path.parent.name for path in Path(_frontends.__file__).parent.glob("*/__init__.py")
)


def has_mlir():
    try:
        return find_tool("mlir-opt")
    except kl.Unsupported:
        return None


# Whether its toolchain is here, what to compile, the case, and the stage that a device loads.
MODULES = {"cute": "cutlass", "tilelang": "tilelang", "helion": "helion"}
SPECIMENS = {
    "triton": (lambda: True, ["add", "triton"], "n=4096", "cubin"),
    "cutile": (lambda: importlib.util.find_spec("cuda.tile"), ["add", "cutile"], "n=4096", "cubin"),
    **{
        language: (
            partial(importlib.util.find_spec, module),
            ["add", f"{EXAMPLES}/languages/with_{language}.py:add"],
            "n=4096",
            "cubin",
        )
        for language, module in MODULES.items()
    },
    "cuda": (lambda: True, ["add", "cuda"], "n=4096", "cubin"),
    "exo": (lambda: exo.find("exocc"), ["exo"], "M=K=128", "cubin"),
    "mlir": (has_mlir, ["add", EXAMPLES / "vulkan/vadd.mlir"], "n=4096", "spv"),
}


@pytest.mark.parametrize("language", FRONTENDS)
def test_a_kernel_becomes_a_binary_that_reads_back(language, require, tmp_path, monkeypatch):
    is_here, arguments, case, loaded = SPECIMENS[language]
    require(is_here(), language)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(EXAMPLES / "exo/cuda", "exo", ignore=shutil.ignore_patterns("bin"))

    result = kl.compile(*arguments, cases=case, target="sm_80", out="out")
    assert result.ok, result
    assert {(run.verdict, run.time_us) for run in result.runs if run.impl != "cublas"} == {
        ("compiled", None)
    }
    assert result.binaries
    for binary in result.binaries:
        assert binary.language == language
        assert binary.name.encode() in binary.stages[loaded]
    assert read_folder("out")[0] == result.builds
