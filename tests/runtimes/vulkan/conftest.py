import shutil
import subprocess

import pytest

from kernellab import Unsupported
from kernellab._frontends.mlir.tools import find_tool
from kernellab._runtimes import vulkan


def found(attempt):
    try:
        return attempt()
    except Unsupported:
        return None


@pytest.fixture(autouse=True)
def gpu(require):
    """A GPU where there is one, and otherwise lavapipe."""
    return require(found(vulkan.current), "a Vulkan device")


@pytest.fixture
def mlir(require, write):
    require(found(lambda: find_tool("mlir-opt")), "mlir-opt")
    return lambda text, name="kernel.mlir": write(name, text)


@pytest.fixture
def glsl(require, write):
    """Compiles a compute shader into the current folder."""
    compiler = require(shutil.which("glslangValidator"), "glslangValidator")

    def glsl(text, name="shader.spv"):
        source = write("shader.comp", f"#version 450\n{text}")
        subprocess.run([compiler, "-V", source.name, "-o", name], check=True, capture_output=True)
        return name

    return glsl
