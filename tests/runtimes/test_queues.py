"""What holds for every device with a queue of its own: each doubles 64 numbers in place."""

import pytest
import torch

import kernellab as kl
from kernellab._binaries.spirv.kernel import kernel_interface
from kernellab._binaries.spirv.module import read_module
from kernellab._model.binary import Launch
from kernellab._model.options import Options
from kernellab._runtimes import open_runtime, opencl, queues, vulkan
from kernellab._runtimes.opencl.launching import ALL_SHARED, Program

KINDS = {"vulkan": vulkan, "opencl": opencl}


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def double(kind, doubling_on):
    return doubling_on(kind)


def test_a_call_that_never_reaches_the_queue_has_no_time(kind, double):
    timer = queues.QueueTimer(KINDS[kind].current().queue, Options())
    with pytest.raises(kl.Unsupported, match="not while timed"):
        timer.sample(lambda: None, lambda _: double(x=torch.ones(64)))


def test_a_call_names_its_device(kind, double):
    seen = set()
    with queues.watching(queues.Watch(lambda queue, notes: seen.add(queue))):
        double(x=torch.ones(64))
    assert seen == {KINDS[kind].current().queue}


def test_a_write_past_the_end_shows_within_two_calls(double):
    with pytest.raises(queues.OutOfBoundsWrite, match="up to 4 elements past the end of 'x'"):
        [double(x=torch.ones(60)) for _ in range(2)]


def test_a_device_that_is_not_there_is_a_bad_call(kind, double):
    try:
        with pytest.raises(kl.UsageError, match=f"There is no {kind}:99. Here {kind}:0 is"):
            open_runtime(f"{kind}:99") and KINDS[kind].current()
    finally:
        open_runtime(kind)


def with_shared(kernel):
    return (
        kernel.replace(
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
            """%first = OpFunctionParameter %local
%second = OpFunctionParameter %local
%0 = OpLabel""",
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
def test_a_kernels_own_arrays_count_as_shared_memory(kind, doubling_module):
    module, x = read_module(doubling_module(kind, with_shared)), torch.ones(64)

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
