import os
import shutil
import textwrap
from pathlib import Path

import pytest
from cuda.bindings import nvrtc

import kernellab as kl
from kernellab._toolchains.programs import find_cuda_program

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def cubin_of():
    """Compiles CUDA C++ with NVRTC."""

    def cubin_of(source, arch="sm_90", *flags):
        text = textwrap.dedent(source).encode()
        _, program = nvrtc.nvrtcCreateProgram(text, b"kernel.cu", 0, [], [])
        options = [word.encode() for word in (f"-arch={arch}", "-lineinfo", *flags)]
        (error,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        nvrtc.nvrtcGetProgramLog(
            program, log := bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        )
        assert not error, log.decode()
        nvrtc.nvrtcGetCUBIN(program, cubin := b" " * nvrtc.nvrtcGetCUBINSize(program)[1])
        return cubin

    return cubin_of


@pytest.fixture(scope="session")
def specimens():
    """The file with kernels whose faults are known."""
    return HERE / "specimens.py"


@pytest.fixture(scope="session")
def built(specimens, tmp_path_factory):
    """Each specimen's binary for sm_90, by the implementation's name."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNELLAB_CACHE", str(tmp_path_factory.mktemp("cache")))
        results = [kl.compile(f"{specimens}:{name}", target=90) for name in ("ADD", "MATMUL")]
    assert all(results), results
    return {build.run.impl: build.binaries[0] for result in results for build in result.builds}


@pytest.fixture
def nsight(require, monkeypatch):
    """Puts ncu on the PATH, and gives its folder."""
    if folder := os.environ.get("KERNELLAB_NSIGHT_BIN"):
        monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return Path(require(shutil.which("ncu") or find_cuda_program("ncu"), "ncu")).parent
