"""What the check and the bench rely on, of every runtime and of every timer."""

import functools
import time
from types import SimpleNamespace

import pytest
import torch

import kernellab as kl
from kernellab._model.options import Options
from kernellab._runtimes import RUNTIMES, open_runtime, opencl, vulkan
from kernellab._runtimes.portable import Portable, open_gpu
from kernellab._runtimes.queues import QueueTimer
from kernellab._toolchains.torch_build import TorchBuild


class HostEvent:
    def __init__(self, enable_timing): ...

    def record(self, stream=None):
        self.at_ms = 1e3 * time.perf_counter()

    def elapsed_time(self, end):
        return end.at_ms - self.at_ms


def portable_on_the_host():
    """So that the portable runtime's own code runs where there is no GPU."""
    stream = SimpleNamespace(wait_event=lambda _: None, query=lambda: True)
    gpu = SimpleNamespace(name="host", multi_processor_count=1, total_memory=1 << 26)
    module = SimpleNamespace(
        Event=HostEvent,
        Stream=lambda priority: stream,
        current_stream=lambda: stream,
        set_device=lambda _: None,
        synchronize=lambda: None,
        get_device_properties=lambda _: gpu,
        memory_reserved=int,
        memory_allocated=int,
        mem_get_info=lambda: (1 << 32, 1 << 32),
    )
    return Portable(module, torch.device("cpu"), TorchBuild("rocm", "6.4"))


PORTABLE = {"portable-host": portable_on_the_host, "portable-cuda": lambda: open_gpu("cuda", 0)}
QUEUES = {"opencl": opencl, "vulkan": vulkan}
"""Their tensors are the CPU runtime's. Only their queues and clocks are their own."""

# The runtime, what is asked of it, and the timer that it must give.
TIMERS = [
    ("cpu", "auto", "wall"),
    ("cuda", "auto", "cupti"),
    ("cuda", "events", "events"),
    *((kind, "auto", "torch-events") for kind in ("xpu", *PORTABLE)),
    *((kind, cache, kind) for kind in QUEUES for cache in ("cold", "warm")),
]
WITH_MEMORY = [kind for kind in (*RUNTIMES, *PORTABLE) if kind not in QUEUES]
MARKS = {
    "cuda": pytest.mark.gpu,
    "portable-cuda": pytest.mark.gpu,
    "xpu": pytest.mark.skipif(not torch.xpu.is_available(), reason="needs an Intel GPU"),
}


@functools.cache
def opened(kind):
    return PORTABLE[kind]() if kind in PORTABLE else open_runtime(kind)


@pytest.fixture(params=[pytest.param(kind, marks=MARKS.get(kind, ())) for kind in WITH_MEMORY])
def kind(request):
    return request.param


@pytest.fixture(
    params=[pytest.param(row, marks=MARKS.get(row[0], ()), id="-".join(row)) for row in TIMERS]
)
def timing(request, doubling_on):
    """A timer, and a tensor of ones that `double` doubles in one launch on the timer's device."""
    kind, choice, name = request.param
    launch = doubling_on(kind) if kind in QUEUES else lambda x: x.mul_(2)
    runtime = opened(kind)
    x = torch.full([64], 0.5, device=runtime.device)
    launch(x=x)  # Loads the kernel.
    if kind in QUEUES:
        timer = QueueTimer(QUEUES[kind].current().queue, Options(cache=choice))
    else:
        timer = runtime.timer(choice)
    assert timer.name == name, timer.warning
    runtime.flush_l2()
    yield SimpleNamespace(timer=timer, x=x, double=lambda *_: launch(x=x))
    runtime.synchronize()
    assert runtime.fault() is None


def test_every_runtime_has_its_timer_tested():
    assert {kind for kind, _, _ in TIMERS} >= RUNTIMES.keys()


def test_it_describes_itself(kind):
    runtime = opened(kind)
    assert runtime.info.name
    assert runtime.info.kind in (runtime.device.type, "rocm")
    assert {type(value) for value in runtime.versions().values()} == {str}
    assert runtime.free_bytes() > 2**20


@pytest.mark.parametrize("nbytes", [1, 4097])
def test_guarded_memory_is_whole_pages_that_can_be_used(kind, nbytes):
    runtime = opened(kind)
    if kind in ("xpu", *PORTABLE):
        with pytest.raises(kl.Unsupported, match="no guard pages"):
            runtime.guard_pages(nbytes)
        return
    with runtime.guard_pages(nbytes) as raw:
        assert (raw.device, raw.dtype) == (runtime.device, torch.uint8)
        assert len(raw) >= nbytes
        assert raw.data_ptr() % 4096 == len(raw) % 4096 == 0
        assert raw.fill_(3).eq(3).all()


on_real_memory = pytest.mark.parametrize(
    "kind", [pytest.param(k, marks=MARKS.get(k, ())) for k in WITH_MEMORY if k != "portable-host"]
)


@on_real_memory
def test_tensors_have_the_alignment_that_it_states(kind):
    runtime = opened(kind)
    tensors = [torch.empty(n, dtype=torch.uint8, device=runtime.device) for n in (1, 7, 4097)]
    assert [tensor.data_ptr() % runtime.alignment for tensor in tensors] == [0, 0, 0]


@on_real_memory
def test_a_poisoned_allocator_hands_out_no_earlier_result(kind):
    runtime = opened(kind)
    torch.ones(4096, dtype=torch.uint8, device=runtime.device)
    with runtime.poisoned_allocator(0x7B):
        fresh = torch.empty(4096, dtype=torch.uint8, device=runtime.device)
    assert fresh.eq(0x7B).all()


def test_a_timer_calls_once_and_hands_over_what_was_returned(timing):
    seen = []
    sample = timing.timer.sample(lambda: (timing.double(), "returned")[1], seen.append)
    assert 0 < sample.busy_us <= sample.span_us
    assert (seen, timing.x.tolist()) == (["returned"], [2] * 64)
    assert timing.timer.resolution_us > 0


def test_a_sample_has_the_launches_of_its_call_and_none_of_the_inspection(timing):
    samples = [
        timing.timer.sample(lambda n=n: [timing.double() for _ in range(n)], timing.double)
        for n in (2, 1, 3)
    ]
    sees_launches = timing.timer.name in ("cupti", *QUEUES)
    assert [len(sample.parts) for sample in samples] == [n * sees_launches for n in (2, 1, 3)]
    assert timing.x.tolist() == [2**9] * 64
    for sample in samples if sees_launches else ():
        assert sample.busy_us == pytest.approx(sum(us for _, us in sample.parts), rel=0.2)
