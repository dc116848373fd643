"""What holds for every device with a queue of its own: each doubles 64 numbers in place."""

import shutil
import subprocess

import pytest
import torch

import kernellab as kl
from kernellab._binaries.spirv.kernel import kernel_interface
from kernellab._binaries.spirv.module import read_module
from kernellab._model.binary import Launch
from kernellab._model.options import Options
from kernellab._runtimes import open_runtime, opencl, queues, vulkan
from kernellab._runtimes.opencl.launching import ALL_SHARED, Program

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


@pytest.fixture(params=KINDS)
def kind(request, require):
    try:
        KINDS[request.param][0].current()
    except kl.Unsupported:
        require(None, request.param)
    return request.param


@pytest.fixture
def double(kind, require, tmp_path, monkeypatch):
    _, text, command = KINDS[kind]
    require(shutil.which(command[0]), command[0])
    subprocess.run([*command, "-o", path := tmp_path / "x.spv"], input=text, text=True, check=True)
    if kind == "vulkan":
        return kl.Kernel(path, grid=1)
    monkeypatch.setattr(opencl.current(), "shares_memory", False)  # As on a GPU.
    module, launch = read_module(path), Launch((1, 1, 1), (64, 1, 1))
    return Program(module, kernel_interface(module, None), [], launch, ["x"], [])


@pytest.mark.parametrize("cache", ["cold", "warm"])
def test_a_call_is_timed_by_its_own_dispatches(kind, double, cache):
    x, queue = torch.ones(64), KINDS[kind][0].current().queue
    timer = queues.QueueTimer(queue, Options(cache=cache))
    sample = timer.sample(lambda: (double(x=x), double(x=x)), lambda _: double(x=x))
    assert x.tolist() == [8] * 64
    assert (timer.name, len(sample.parts)) == (kind, 2)
    assert 0 < sample.busy_us == sum(time_us for _, time_us in sample.parts)
    with pytest.raises(kl.Unsupported, match="not while timed"):
        timer.sample(lambda: None, lambda _: None)


def test_a_call_names_its_device(kind, double):
    seen = set()
    with queues.watching(queues.Watch(lambda queue, notes: seen.add(queue))):
        double(x=torch.ones(64))
    assert seen == {KINDS[kind][0].current().queue}


def test_a_write_past_the_end_shows_within_two_calls(double):
    with pytest.raises(queues.OutOfBoundsWrite, match="up to 4 elements past the end of 'x'"):
        [double(x=torch.ones(60)) for _ in range(2)]


def test_a_device_that_is_not_there_is_a_bad_call(kind):
    try:
        with pytest.raises(kl.UsageError, match=f"There is no {kind}:99. Here {kind}:0 is"):
            open_runtime(f"{kind}:99") and KINDS[kind][0].current()
    finally:
        open_runtime(kind)


WITH_SHARED = (
    KERNEL.replace(
        "%type = OpTypeFunction %void %global",
        """%length = OpConstant %long 1024
%array = OpTypeArray %float %length
%whole = OpTypePointer Workgroup %array
%local = OpTypePointer Workgroup %float
%own = OpVariable %whole Workgroup
%type = OpTypeFunction %void %global %local %local""",
    )
    .replace(
        "%start = OpLabel",
        "%first = OpFunctionParameter %local\n%second = OpFunctionParameter %local\n%0 = OpLabel",
    )
    .replace(
        "%twice = OpFAdd %float %value %value",
        """%kept = OpInBoundsAccessChain %local %own %i
%given = OpInBoundsPtrAccessChain %local %second %i
OpStore %kept %value Volatile
OpStore %given %value Volatile
%one = OpLoad %float %kept Volatile
%other = OpLoad %float %given Volatile
%twice = OpFAdd %float %one %other""",
    )
)
only_opencl = pytest.mark.parametrize("kind", ["opencl"], indirect=True)


@only_opencl
def test_a_kernels_own_arrays_count_as_shared_memory(kind, require, tmp_path):
    command = [*KINDS[kind][2], "-o", path := tmp_path / "x.spv"]
    require(shutil.which(command[0]), command[0])
    subprocess.run(command, input=WITH_SHARED, text=True, check=True)
    module, x = read_module(path), torch.ones(64)

    def run(shared_bytes):
        launch = Launch((1, 1, 1), (64, 1, 1), shared_bytes)
        Program(module, kernel_interface(module, None), [], launch, ["x", None, None], [])(x=x)

    run(ALL_SHARED)
    assert x.tolist() == [2] * 64
    most = opencl.current().handle.local_mem_size
    with pytest.raises(kl.Unsupported, match=f"needs {most + 4096:,} bytes of shared memory"):
        run(most // 2)


@only_opencl
def test_a_device_that_runs_out_of_memory_is_not_the_kernels_fault(double, monkeypatch):
    import pyopencl as cl

    def fails(*_, **__):
        raise cl.MemoryError("clEnqueueWriteBuffer failed: MEM_OBJECT_ALLOCATION_FAILURE")

    monkeypatch.setattr(cl, "enqueue_copy", fails)
    with pytest.raises(kl.Unsupported, match="no room"):
        double(x=torch.ones(64))
