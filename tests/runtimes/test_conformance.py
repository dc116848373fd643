"""What the check and the bench rely on, of every runtime."""

import pytest
import torch

import kernellab as kl
from kernellab._runtimes import RUNTIMES, open_runtime

_MARKS = {
    "cuda": pytest.mark.gpu,
    "xpu": pytest.mark.skipif(not torch.xpu.is_available(), reason="needs an Intel GPU"),
}


@pytest.fixture(params=[pytest.param(kind, marks=_MARKS.get(kind, ())) for kind in RUNTIMES])
def runtime(request, require):
    try:
        return open_runtime(request.param)
    except kl.Unsupported:
        return require(None, request.param)


def test_it_describes_itself(runtime):
    assert runtime.info.name
    assert runtime.info.kind == runtime.device.type
    assert {type(value) for value in runtime.versions().values()} == {str}
    assert runtime.free_bytes() > 2**20


def test_tensors_have_the_alignment_that_it_states(runtime):
    tensors = [torch.empty(n, dtype=torch.uint8, device=runtime.device) for n in (1, 7, 4097)]
    assert [tensor.data_ptr() % runtime.alignment for tensor in tensors] == [0, 0, 0]


@pytest.mark.parametrize("nbytes", [1, 4097])
def test_fenced_memory_is_whole_pages_that_can_be_used(runtime, nbytes):
    with runtime.guard_pages(nbytes) as raw:
        assert (raw.device, raw.dtype) == (runtime.device, torch.uint8)
        assert len(raw) >= nbytes
        assert raw.data_ptr() % 4096 == len(raw) % 4096 == 0
        assert raw.fill_(3).eq(3).all()


def test_a_poisoned_allocator_hands_out_no_earlier_result(runtime):
    torch.ones(4096, dtype=torch.uint8, device=runtime.device)
    with runtime.poisoned_allocator(0x7B):
        fresh = torch.empty(4096, dtype=torch.uint8, device=runtime.device)
    assert fresh.eq(0x7B).all()


def test_a_timer_calls_once_and_hands_over_what_was_returned(runtime):
    x, seen = torch.zeros(2**16, device=runtime.device), []
    x.add_(1)  # Loads the kernel.
    runtime.flush_l2()
    sample = runtime.timer("events").sample(lambda: x.add_(1), seen.append)
    runtime.synchronize()
    assert [returned is x for returned in seen] == [True]
    assert x.eq(2).all()
    assert 0 < sample.busy_us <= sample.span_us
