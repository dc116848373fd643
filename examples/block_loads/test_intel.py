"""Does Intel's raising pass give plain pointers the 2D block loads that block pointers get?

KERNELLAB_XPU_PYTHON names the Python of an environment with triton-xpu 3.3.0b1. No GPU is needed,
and so neither answers nor speed are tested.
"""

import os
import subprocess
from pathlib import Path

import pytest

import kernellab as kl

SIZES = [str(size) for size in range(256, 4096 + 1, 128)]
RAISING = "TRITON_INTEL_RAISE_BLOCK_POINTER"

WITHOUT_BLOCK_LOADS = [
    kl.has("tensor_cores"),
    kl.lacks("block_loads"),
    kl.lacks("make_tensor_ptr", stage="ttir"),
]
WITH_BLOCK_LOADS = [
    kl.has("tensor_cores"),
    kl.has("block_loads"),
    kl.has("make_tensor_ptr", stage="ttir", count=3),
    kl.has(r"tt\.load .*block_io", stage="ttgir", count=2),
    kl.in_order("call .*2d_block_read", "call .*matrix_mad", "call .*2d_block_write", stage="llir"),
]
# The kernel, the environment that it is compiled in, and what is expected.
STUDY = {
    "pointers": ("pointers", {RAISING: "0"}, WITHOUT_BLOCK_LOADS),
    "raised pointers": ("pointers", {RAISING: "1"}, WITH_BLOCK_LOADS),
    "block pointers": ("block_pointers", {RAISING: "0"}, WITH_BLOCK_LOADS),
}


@pytest.mark.parametrize("name", STUDY)
def test_block_loads(name, tmp_path):
    if not (python := os.environ.get("KERNELLAB_XPU_PYTHON")):
        pytest.skip("needs KERNELLAB_XPU_PYTHON")
    kernel, env, expectations = STUDY[name]
    # Its own cache, so that the pass off and on never share a binary.
    env = {**os.environ, **env, "TRITON_CACHE_DIR": str(tmp_path / "cache")}
    script = Path(__file__).with_name("compile_for_xpu.py")
    subprocess.run([python, "-E", script, kernel, tmp_path, *SIZES], env=env, check=True)
    for size in SIZES:
        kl.assert_code(tmp_path / size, *expectations)
