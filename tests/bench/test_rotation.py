"""`--cache rotating`. benchmarks/steady.py measures how well it predicts a steady run."""

import random
from types import SimpleNamespace

import pytest
import torch

import kernellab as kl
from kernellab._bench import rotation, sampling
from kernellab._bench.benchmark import Benchmark
from kernellab._bench.rotation import counts_for
from kernellab._bench.sampling import Dropped, Sampler
from kernellab._bench.stopping import has_settled
from kernellab._check.bound_impl import BoundImpl, Loaded
from kernellab._check.checker import Checker
from kernellab._check.settings import TorchSettings
from kernellab._model.cases import complete_case
from kernellab._model.options import Options
from kernellab._model.task import Task
from kernellab._runtimes.cpu import Cpu
from kernellab._runtimes.protocols import Sample

NEGATE = kl.Problem(torch.neg, "x:f32[n] -> f32[n]")
ROTATING = {"cases": {"n": 1000}, "cache": "rotating", "rounds": 3}


class SmallCache(Cpu):
    """Four calls lead in and eight are timed, for NEGATE at n=1000."""

    cache_bytes = 16_000


class Counting:
    """Each lap is busy for 16 µs of 24."""

    name, resolution_us, warning = "cupti", 0.001, None

    def sample(self, call, inspect):
        inspect(call())
        return Sample(16.0, 24.0, [("kernel", 2.0)] * 8)


def set_up(*fns):
    task = Task.of(NEGATE, complete_case({"n": 1000}, NEGATE._parsed, {}))
    checker = Checker.of(task, SmallCache(), 0, lambda step: None)
    loaded = [Loaded(kl.Impl(fn), TorchSettings()) for fn in fns]
    return checker, [BoundImpl(at, each, {}, task) for at, each in enumerate(loaded)]


def test_the_sets_fill_the_cache_and_fit_in_memory():
    rng, cache = random.Random(0), 50 << 20
    for _ in range(2000):
        size, room = (int(2 ** rng.uniform(0, 36)) for _ in range(2))
        lead_in, timed = counts_for(size, cache, room)
        assert timed >= 1
        assert (lead_in + timed - 1) * size <= room
        if size >= 64 * cache:
            assert (lead_in, timed) == (0, 1)
        elif room >= 64 * size:
            assert timed >= 2
            assert lead_in * size >= 2 * cache or lead_in == 32


def test_no_buffer_is_used_twice_after_a_flush_and_the_time_is_a_calls():
    seen = []

    def negate(x):
        seen.extend([x.data_ptr(), (out := -x).data_ptr()])
        return out

    checker, [bound] = set_up(negate)
    checker.buffers.runtime.flush_l2 = lambda: seen.append("flush")
    sample = Sampler(checker, Counting(), Options(cache="rotating"))(bound, 0)
    assert seen[0] == "flush"
    assert len(set(seen[1:])) == len(seen[1:]) == 2 * (4 + 8)
    assert (sample.busy_us, sample.span_us, sample.parts) == (2.0, 3.0, [("kernel", 2.0)])


@pytest.mark.parametrize("idle", range(4, 12))
def test_every_timed_call_is_judged(idle):
    calls = iter(range(100))
    checker, [bound] = set_up(lambda x, out: next(calls) == idle or torch.neg(x, out=out))
    with pytest.raises(Dropped, match="wrong while timed"):
        Sampler(checker, Counting(), Options(cache="rotating"))(bound, 0)


@pytest.mark.parametrize(
    ("lazy", "cache", "time_us"), [(False, "rotating", 3.0), (True, "rotating eager", 2.0)]
)
def test_one_that_replays_wrong_makes_all_eager(monkeypatch, lazy, cache, time_us):
    """The stand-in for a graph keeps its calls' addresses, and drops those of a side stream."""
    replaying = []

    def captured(stage):
        staged = stage()

        def replay():
            replaying.append(True)
            staged()
            replaying.clear()

        return SimpleNamespace(replay=replay), staged()

    monkeypatch.setattr(rotation, "captured", captured)
    monkeypatch.setattr(rotation.Rotation, "may_capture", True)
    checker, bounds = set_up(
        torch.neg, lambda x, out: (lazy and replaying) or torch.neg(x, out=out)
    )
    right = {"problem": "", "case": {}, "verdict": "right", "properties": {"graph": "holds"}}
    runs = {bound: kl.Run(impl=f"f{bound.index}", **right) for bound in bounds}
    timed = Benchmark(checker, Counting(), Options(cache="rotating", rounds=3)).bench(runs, None)
    for run in timed.values():
        assert (run.cache, run.time_us.value) == (cache, pytest.approx(time_us))
        assert [note[:15] for note in run.notes] == ["f1 is not known"] * lazy


def test_updates_in_place_and_gradients_start_from_valid_data(device):
    scale = kl.Problem(lambda x: x.mul_(2) + 1, "x:f32[n] -> f32[n]", mutates="x")
    updated = kl.bench(scale, lambda x: x.add_(x) + 1, device=device, **ROTATING)
    backward = kl.bench(NEGATE, lambda x: 0 - x, backward=True, device=device, **ROTATING)
    assert (updated.status, backward.status) == (0, 0)
    assert {run.cache for run in backward.runs} == {"rotating eager"}
    assert "rotating buffers, eager" in str(backward)
    assert all(run.time_us and run.cache.startswith("rotating") for run in updated.runs)


@pytest.mark.parametrize(
    ("cache", "method", "calls"),
    [("cold", "sustained", 20), ("rotating", "rotating eager sustained", 8)],
)
def test_a_sustained_sample_follows_a_load(monkeypatch, cache, method, calls):
    monkeypatch.setattr(sampling, "_STEADY_SECONDS", 0.05)
    made = []
    checker, [bound] = set_up(lambda x: made.append(None) or -x)
    sampler = Sampler(checker, Counting(), Options(cache=cache, sustained=True))
    assert (sampler(bound, 0).busy_us, sampler.method) == (16 / calls, method)
    assert len(made) > calls + 4


def test_a_clock_has_settled_once_the_rate_stands_still():
    falling = [100, 96, 93, 91, 90, 89.2, 89.1, 89.0]
    assert [has_settled(falling[:count]) for count in range(1, 9)] == [False] * 7 + [True]
    assert not has_settled([100] * 4)
    assert has_settled([100, 90] * 8)


@pytest.mark.gpu
def test_on_a_gpu_it_is_a_graph_unless_one_cannot_be_captured():
    def synchronises(x):
        x.sum().item()
        return -x

    side = []

    def aside(x, out):
        side[:] = side or [torch.cuda.Stream()]
        with torch.cuda.stream(side[0]):
            torch.neg(x, out=out)

    for fn, cache in (
        (lambda x: 0 - x, "rotating"),
        (synchronises, "rotating eager"),
        (aside, "rotating eager"),
    ):
        runs = kl.bench(NEGATE, fn, **ROTATING).runs
        assert {(run.verdict, run.cache) for run in runs} == {("right", cache)}
        assert all(run.time_us.value > 0.5 for run in runs)


@pytest.mark.gpu
def test_sustained_load_works_with_rotation():
    options = {"cases": {"m=n=k": 4096}, "cache": "rotating", "sustained": True, "rounds": 2}
    (run,) = kl.bench("gemm", "cublas", **options).runs
    assert run.cache == "rotating sustained"
    assert run.joules > 0
