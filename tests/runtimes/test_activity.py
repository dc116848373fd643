import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import kernellab as kl
from kernellab._runtimes.cuda.activity import Record, busy_ns, clock_rate, samples_of
from kernellab._runtimes.portable import tick_us
from kernellab._runtimes.protocols import Sample, TimerLost


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 60), st.integers(0, 20))))
def test_busy_time_is_the_union_of_the_intervals(spans):
    intervals = [(start, start + length) for start, length in spans]
    assert busy_ns(intervals) == len({t for interval in intervals for t in range(*interval)})


MARKS = [Record(1000, 1100, None), Record(9000, 9100, None)]


def test_records_go_to_the_call_whose_mark_precedes_them():
    work = [Record(2000, 5000, "a"), Record(3000, 4000, "b"), Record(7000, 8000, "a")]
    assert samples_of([*reversed(work), *MARKS], 2) == [
        Sample(4.0, 6.0, [("a", 3.0), ("b", 1.0), ("a", 1.0)]),
        Sample(0.0, 0.0, []),
    ]


@pytest.mark.parametrize(
    "records", [MARKS[:1], [*MARKS, Record(0, 0, "a")], [*MARKS, Record(5, 9, "a")]]
)
def test_incomplete_records_give_no_time(records):
    with pytest.raises(TimerLost):
        samples_of(records, 2)


@pytest.mark.parametrize(
    ("times_us", "tick"),
    [
        ([4.992, 5.0240002, 5.088], 0.032),
        ([4.991, 5.024], 0.032),
        ([4.096, 5.1199999, 4.096], 1.024),
        ([4.608, 4.096], 0.512),
        ([4.096] * 9, 1.024),
    ],
)
def test_the_tick_of_events_is_found_in_their_times(times_us, tick):
    assert tick_us(times_us) == tick


@pytest.mark.parametrize(
    ("ticks", "least_ns", "most_ns", "rate"),
    [
        (1_005_000, 1e6, 1.02e6, 1.0),
        (42_021_000, 20e6, 20.02e6, pytest.approx(1 / 2.1)),
        (2_100_000, 1e6, 1.02e6, None),
        (1_500_000, 1e6, 2e6, None),
        (0, 1e6, 1e6, None),
    ],
)
def test_the_clock_is_believed_only_within_tight_bounds(ticks, least_ns, most_ns, rate):
    assert clock_rate(ticks, least_ns, most_ns) == rate


@pytest.mark.gpu
def test_the_timer_and_torchs_profiler_take_turns_in_one_process(python):
    program = """
import threading, torch, kernellab as kl
lock, x = threading.Lock(), torch.ones(9, device="cuda")

def spin(a, b):
    with lock:
        torch.cuda._sleep(400_000)
    return a + b

for _ in range(2):
    run = kl.bench("add", spin, cases="n=8", rounds=10, cache="cold").runs[0]
    with torch.profiler.profile() as profile:
        spin(x, x), torch.cuda.synchronize()
    print(run.timer, run.time_us.value, max(e.device_time for e in profile.key_averages()))
"""
    done = python("-c", program)
    rows = [line.split() for line in done.stdout.splitlines()]
    assert [row[0] for row in rows] == ["cupti", "cupti"], done.stderr
    first, *others = (float(time_us) for row in rows for time_us in row[1:])
    assert others == pytest.approx([first] * 3, rel=0.05)


@pytest.mark.gpu
def test_a_graph_that_was_made_before_recording_began_gets_its_full_time():
    kept = {}

    def nine_times(y):
        for _ in range(9):
            y.neg_()
        return y

    def eager(x):
        return nine_times(x.clone()).clone()

    def replayed(x):
        if x.shape not in kept:
            kept[x.shape] = y, graph = nine_times(x.clone()), torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                nine_times(y)
        y, graph = kept[x.shape]
        y.copy_(x)
        graph.replay()
        return y.clone()

    negate = kl.Problem(torch.neg, "x:f32[n] -> f32[n]")
    options = {"cases": {"n": 2**24}, "rounds": 6, "cache": "cold"}
    run = kl.bench(negate, replayed, baseline=eager, **options).runs[0]
    assert (run.verdict, run.timer) == ("right", "cupti"), run.reason
    assert 0.7 < run.speedup.value < 1.3
