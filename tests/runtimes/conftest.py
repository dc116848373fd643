"""A kernel for each device with a queue of its own. It doubles 64 numbers in place."""

import shutil
import subprocess

import pytest

import kernellab as kl
from kernellab._binaries.spirv.kernel import kernel_interface
from kernellab._binaries.spirv.module import read_module
from kernellab._model.binary import Launch
from kernellab._runtimes import opencl, vulkan
from kernellab._runtimes.opencl.launching import Program

SHADER = """#version 450
layout(local_size_x = 64) in;
layout(binding = 0) buffer Values { float x[]; };
void main() { x[gl_GlobalInvocationID.x] *= 2; }"""

KERNEL = """
OpCapability Addresses
OpCapability Kernel
OpCapability Int64
OpMemoryModel Physical64 OpenCL
OpEntryPoint Kernel %main "double_them" %ids
OpDecorate %ids BuiltIn GlobalInvocationId
%void = OpTypeVoid
%float = OpTypeFloat 32
%long = OpTypeInt 64 0
%triple = OpTypeVector %long 3
%input = OpTypePointer Input %triple
%global = OpTypePointer CrossWorkgroup %float
%type = OpTypeFunction %void %global
%ids = OpVariable %input Input
%main = OpFunction %void None %type
%x = OpFunctionParameter %global
%start = OpLabel
%all = OpLoad %triple %ids
%i = OpCompositeExtract %long %all 0
%at = OpInBoundsPtrAccessChain %global %x %i
%value = OpLoad %float %at
%twice = OpFAdd %float %value %value
OpStore %at %twice
OpReturn
OpFunctionEnd"""

KINDS = {
    "vulkan": (vulkan, SHADER, ["glslangValidator", "-V", "--stdin", "-S", "comp"]),
    "opencl": (opencl, KERNEL, ["spirv-as", "--target-env", "spv1.0", "-"]),
}


@pytest.fixture
def doubling_module(require, tmp_path):
    """Gives the path of its SPIR-V. `edit` may change the source first."""

    def doubling_module(kind, edit=str):
        runtime, text, command = KINDS[kind]
        try:
            runtime.current()
        except kl.Unsupported:
            require(None, kind)
        require(shutil.which(command[0]), command[0])
        path = tmp_path / "x.spv"
        subprocess.run([*command, "-o", path], input=edit(text), text=True, check=True)
        return path

    return doubling_module


@pytest.fixture
def doubling_on(doubling_module, monkeypatch):
    """Gives a callable, which takes `x` by name."""

    def doubling_on(kind):
        path = doubling_module(kind)
        if kind == "vulkan":
            return kl.Kernel(path, grid=1)
        monkeypatch.setattr(opencl.current(), "shares_memory", False)  # As on a GPU.
        module, launch = read_module(path), Launch((1, 1, 1), (64, 1, 1))
        return Program(module, kernel_interface(module, None), [], launch, ["x"], [])

    return doubling_on
