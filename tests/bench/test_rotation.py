"""`--cache rotating`. benchmarks/steady.py measures how well it predicts a steady run."""

import random
from functools import partial

import pytest
import torch
from msgspec.structs import replace

import kernellab as kl
from kernellab._bench import sampling
from kernellab._bench.benchmark import Benchmark
from kernellab._bench.rotation import counts_for
from kernellab._bench.sampling import Dropped, Sampler
from kernellab._bench.stopping import has_settled
from kernellab._check.bound_impl import BoundImpl, Loaded
from kernellab._check.checker import Checker
from kernellab._check.settings import TorchSettings
from kernellab._model.cases import complete_case
from kernellab._model.options import Options
from kernellab._model.run import Part
from kernellab._model.task import Task
from kernellab._runtimes.cpu import Cpu
from kernellab._runtimes.protocols import Sample, TimedGraph

NEGATE = kl.Problem(torch.neg, "x:f32[n] -> f32[n]")
ROTATING = {"cases": {"n": 1000}, "cache": "rotating", "rounds": 3}


class SmallCache(Cpu):
    """Four calls lead in, for NEGATE at n=1000."""

    cache_bytes = 16_000

    def timer(self, choice):
        return Counting()


class Counting:
    """Each sample is busy for 12 µs of 24, so eight calls are timed."""

    name, resolution_us, warning = "cupti", 0.001, None

    def sample(self, call, inspect):
        inspect(call())
        return Sample(12.0, 24.0, [("kernel", 1.5)] * 8)


class Replaying:
    """A graph keeps its calls' addresses. One call alone takes 12 µs, and a lap `lap_us`."""

    name, resolution_us, warning = "events", 0.032, None
    lap_us, is_on, kernels = 255.0, False, ("neg",)

    def captured(self, stage):
        parts = stage()
        kept = [list(part()) for part in parts]

        def replayed_us():
            self.is_on = True
            for part, outputs in zip(parts, kept, strict=True):
                for output, new in zip(outputs, part(), strict=True):
                    if torch.is_tensor(output) and torch.is_tensor(new):
                        output.copy_(new)
            self.is_on = False
            return self.lap_us if kept[0] else 12.0

        return TimedGraph(replayed_us, replayed_us, *kept, self.kernels)


@pytest.fixture
def graphs(monkeypatch):
    timer = Replaying()
    monkeypatch.setattr(SmallCache, "graph_timer", lambda self: timer)
    return timer


def benched(*fns):
    checker, runs = set_up(*fns)
    return Benchmark(checker, Options(cache="rotating", rounds=3)).bench(runs, None).values()


def set_up(*fns, problem=NEGATE, layout="contiguous"):
    task = Task.of(problem, replace(complete_case({"n": 1000}, problem._parsed, {}), layout=layout))
    checker = Checker.of(task, SmallCache(), 0, lambda step: None)
    right = {"problem": "", "case": {}, "verdict": "right", "properties": {"graph": "holds"}}
    return checker, {
        BoundImpl(at, Loaded(kl.Impl(fn), TorchSettings()), {}, task): kl.Run(
            impl=f"f{at}", **right
        )
        for at, fn in enumerate(fns)
    }


def sampling_of(fn, options=None, timer=None, **stated):
    """Its method, and a function that takes one sample."""
    checker, runs = set_up(fn, **stated)
    sampler = Sampler(checker, options or Options(cache="rotating"), timer)
    sampler.settle_method(runs)
    return sampler.method, partial(sampler, *runs, 0)


def test_the_sets_fill_the_cache_and_fit_in_memory_and_in_time():
    rng, cache = random.Random(0), 50 << 20
    for _ in range(2000):
        size, room = (int(2 ** rng.uniform(0, 36)) for _ in range(2))
        call_us = size / 3e6 * 2 ** rng.choice([0, rng.uniform(0, 20)])
        lead_in, timed = counts_for(size, call_us, cache, room)
        assert timed >= 1
        assert (lead_in + timed - 1) * size <= room
        assert (lead_in + timed - 2) * call_us <= 1200
        if size >= 64 * cache:
            assert (lead_in, timed) == (0, 1)
        elif room >= 128 * size and call_us < 20_000:
            assert timed * call_us >= 200 or timed == 96
            assert lead_in * size >= 2 * cache or lead_in * call_us >= 1000 or lead_in == 32


def test_no_buffer_is_used_twice_after_a_flush_and_the_time_is_a_calls(monkeypatch):
    seen = []

    def negate(x):
        seen.extend([x.data_ptr(), (out := -x).data_ptr()])
        return out

    _, take = sampling_of(negate)
    monkeypatch.setattr(SmallCache, "flush_l2", lambda self: seen.clear())
    sample = take()
    assert len(set(seen)) == len(seen) == 2 * (4 + 8)
    assert (sample.busy_us, sample.span_us, sample.parts) == (1.5, 3.0, [("kernel", 1.5)])


@pytest.mark.parametrize("layout", ["contiguous", "strided", "misaligned"])
def test_every_set_has_the_cases_layout_and_other_inputs_than_the_last(layout):
    seen = []
    _, take = sampling_of(lambda x: seen.append(x) or -x, layout=layout)
    take()
    assert len({(x.stride(), x.data_ptr() % 64) for x in seen}) == 1
    assert not any(map(torch.equal, seen[1:], seen[2:]))


@pytest.mark.parametrize("dtype", ["bf16", "f64", "i8", "bool"])
@pytest.mark.parametrize("axes", ["", "n", "n,1", "1,n,3", "3,7"])
def test_sets_of_any_shape_and_type_are_filled_and_judged(axes, dtype):
    problem = kl.Problem(lambda x, y: x.clone(), f"x:{dtype}[{axes}] y:f32[n] -> {dtype}[{axes}]")
    assert sampling_of(lambda x, y: x.clone(), problem=problem)[1]().busy_us == 1.5


@pytest.mark.parametrize("idle", range(5, 13))
def test_every_timed_call_is_judged(idle):
    calls = iter(range(100))
    _, take = sampling_of(lambda x, out: next(calls) == idle or torch.neg(x, out=out))
    with pytest.raises(Dropped, match="wrong while timed"):
        take()


def test_a_kernel_may_return_one_buffer_every_time():
    static = torch.empty(1000)
    assert sampling_of(lambda x: torch.neg(x, out=static))[1]().busy_us == 1.5


def test_views_of_a_table_stay_whole_in_a_lap():
    table = torch.arange(64.0).cos()
    at = lambda x, pos: (-x, table[pos.item() :][:4])  # noqa: E731
    problem = kl.Problem(at, "x:f32[n] pos:i64[] in 0..60 -> f32[n], f32[4]")
    checker, runs = set_up(at, problem=problem)
    [bound], sampler = runs, Sampler(checker, Options(cache="rotating"), None)
    checker.attempt(bound, checker.source.first(1)[0])
    sampler.settle_method(runs)
    assert all(sampler(bound, turn).busy_us for turn in range(3))
    assert table.equal(torch.arange(64.0).cos())


def test_each_call_of_a_random_kernel_starts_from_the_references_seed():
    noisy = kl.Problem(lambda x: x + torch.rand_like(x), NEGATE.signature, compare=kl.close())
    assert sampling_of(lambda x: torch.rand_like(x) + x, problem=noisy)[1]().busy_us == 1.5


def test_events_time_one_eager_call_since_they_would_count_the_host():
    timer = Counting()
    timer.name = "events"
    assert sampling_of(torch.neg, timer=timer)[1]().busy_us == 12.0


@pytest.mark.parametrize(
    ("lazy", "cache", "time_us"), [(False, "rotating", 15.0), (True, "rotating eager", 1.5)]
)
def test_one_that_replays_wrong_makes_all_eager(graphs, lazy, cache, time_us):
    for run in benched(torch.neg, lambda x, out: (lazy and graphs.is_on) or torch.neg(x, out=out)):
        assert (run.cache, run.time_us.value) == (cache, pytest.approx(time_us))
        assert run.timer == ("cupti" if lazy else "events")
        assert any(note.startswith("f1 is not known") for note in run.notes) == lazy


@pytest.mark.parametrize(("lap_us", "count"), [(255.0, 0), (85.0, 1)])
def test_a_time_far_below_a_cold_calls_is_remarked_on(graphs, lap_us, count):
    graphs.lap_us = lap_us
    [run] = benched(torch.neg)
    assert ["stay in L2" in note for note in run.notes] == [True] * count


@pytest.mark.parametrize(
    ("kernels", "part"), [(["neg"], ("neg", 1, 15)), (None, ("kernel", 8, 12))]
)
def test_a_graph_names_a_lone_kernel_and_a_call_of_its_own_names_several(graphs, kernels, part):
    graphs.kernels = kernels
    [run] = benched(torch.neg)
    assert run.parts == [Part(*part[:2], pytest.approx(part[2]))]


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
    found, take = sampling_of(
        lambda x: made.append(None) or -x, Options(cache=cache, sustained=True)
    )
    assert (take().busy_us, found) == (12 / calls, method)
    assert len(made) > calls + 2 * 12


def test_a_clock_has_settled_once_the_rate_stands_still():
    falling = [100, 96, 93, 91, 90, 89.2, 89.1, 89.0]
    assert [has_settled(falling[:count]) for count in range(1, 9)] == [False] * 7 + [True]
    assert not has_settled([100] * 4)
    assert has_settled([100, 90] * 8)


@pytest.mark.gpu
def test_on_a_gpu_the_default_is_a_graph_unless_one_cannot_be_captured():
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
        runs = kl.bench(NEGATE, fn, cases={"n": 1000}, rounds=3).runs
        assert {(run.verdict, run.cache) for run in runs} == {("right", cache)}
        assert all(run.time_us.value > 0.5 for run in runs)


@pytest.mark.gpu
def test_sustained_load_works_with_rotation():
    options = {"cases": {"m=n=k": 4096}, "cache": "rotating", "sustained": True, "rounds": 2}
    (run,) = kl.bench("gemm", "cublas", **options).runs
    assert run.cache == "rotating sustained"
    assert run.joules > 0


@pytest.mark.gpu
def test_weights_that_a_kernel_holds_do_not_run_warm_in_silence():
    held = []

    def scaled(x):
        held[:] = held or [torch.zeros(2**20, device="cuda") for _ in range(4)]
        for each in held:
            each.neg_()
        return x.clone()

    problem = kl.Problem(torch.clone, NEGATE.signature)
    runs = kl.bench(problem, scaled, cases={"n": 1000}).runs
    warned = {run.impl for run in runs if any("stay in L2" in each for each in run.notes)}
    assert warned == {"scaled"}


@pytest.mark.gpu
def test_the_launches_are_named_at_every_case():
    def twice(x):
        return -(x + 0)

    runs = kl.bench(NEGATE, twice, cases="n=1000,2000,3000", rounds=3).runs
    assert [sum(part.launches for part in run.parts) for run in runs] == [2, 1] * 3
    assert all(any("neg" in part.name for part in run.parts) for run in runs)
    assert {run.cache for run in runs} == {"rotating"}
