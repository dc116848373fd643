"""The statistics, on a simulated GPU whose speed drifts and whose noise has heavy tails."""

import math
import random
from collections import Counter

import pytest

from kernellab._bench.rounds import Rounds
from kernellab._bench.stopping import FixedRounds, UntilPrecise
from kernellab._runtimes.protocols import Sample
from kernellab._stats.ratios import read

TRIALS = 200


class SimulatedGpu:
    def __init__(self, seed, truths, noise):
        self.rng, self.truths, self.noise = random.Random(seed), truths, noise
        self.now, self.order = 0.0, []

    def sample(self, key, turn):
        self.now += 1e-3
        self.order.append(key)
        return Sample(time := self.truths[key] * self.noise(self), time)

    def rounds(self, rule=None):
        return Rounds(self.sample, 1e-6, rule or UntilPrecise(), self.rng, clock=lambda: self.now)


def drifts(gpu):
    heating = 1 + 0.2 * (1 - math.exp(-gpu.now * 10)) + 0.05 * math.sin(gpu.now * 40)
    return heating * gpu.rng.lognormvariate(0, 0.005)


def has_heavy_tails(gpu):
    return 1 + 0.003 * gpu.rng.paretovariate(1.1) + (gpu.rng.random() < 0.05) * 3


def throttles(gpu):
    return (1.17 if int(gpu.now * 50) % 2 else 1) * gpu.rng.lognormvariate(0, 0.01)


NOISES = [drifts, has_heavy_tails, throttles]


def speedups(truth, noise):
    for seed in range(TRIALS):
        gpu = SimulatedGpu(seed, {"a": 100 / truth, "base": 100}, noise)
        yield gpu.rounds().measure(["a", "base"], "base").speedup("a", "base")


@pytest.mark.parametrize("noise", NOISES)
def test_equals_are_not_told_apart_and_intervals_hold_the_truth(noise):
    found = list(speedups(1.0, noise))
    readings = Counter(read(speedup, 0.01) for speedup in found)
    assert readings["faster"] + readings["slower"] <= 2
    assert readings["same"] >= 0.9 * TRIALS
    assert sum(s.low <= 1 <= s.high for s in found) >= 0.95 * TRIALS


@pytest.mark.parametrize("noise", NOISES)
def test_two_percent_are_found(noise):
    found = list(speedups(1.02, noise))
    assert sum(read(speedup, 0.01) == "faster" for speedup in found) >= 0.95 * TRIALS
    assert sum(s.low <= 1.02 <= s.high for s in found) >= 0.95 * TRIALS


@pytest.mark.parametrize("truth", [1.01, 1 / 1.01])
def test_a_speedup_at_the_edge_of_the_band_does_not_use_up_the_budget(truth):
    found = list(speedups(truth, drifts))
    assert sum(s.relative_width > 0.0025 for s in found) >= 0.8 * TRIALS
    assert sum(s.low <= truth <= s.high for s in found) >= 0.95 * TRIALS


def test_the_budget_ends_hopeless_sampling():
    gpu = SimulatedGpu(0, {"a": 1, "b": 1}, lambda gpu: gpu.rng.lognormvariate(0, 1))
    series = gpu.rounds(UntilPrecise(budget_s=0.05)).measure(["a", "b"], "b")
    assert len(series.samples["a"]) in (50, 51)
    assert read(series.speedup("a", "b"), 0.01) == "unclear"


def test_fixed_rounds_are_counted_and_shuffled():
    gpu = SimulatedGpu(0, dict.fromkeys("abc", 1), drifts)
    gpu.rounds(FixedRounds(60)).measure("abc", "a")
    assert Counter(gpu.order) == dict.fromkeys("abc", 60)
    assert len({tuple(gpu.order[i : i + 3]) for i in range(0, 180, 3)}) == 6


def test_a_race_drops_slow_ones_early_and_picks_within_a_percent():
    truths = {index: 100 * 1.004 ** (index * index) for index in range(20)}
    for seed in range(10):
        best, series = SimulatedGpu(seed, truths, has_heavy_tails).rounds().race(list(truths))
        assert truths[best] <= 101
        assert len(series.samples[19]) == 3


def test_sampling_stops_where_only_the_timers_tick_limits_the_interval():
    gpu = SimulatedGpu(0, {"a": 1.2, "b": 1.21}, lambda gpu: gpu.rng.lognormvariate(0, 0.001))
    rounds = gpu.rounds()
    rounds.resolution_us = 0.032
    series = rounds.measure(["a", "b"], "b")
    assert (len(series.samples["a"]), read(series.speedup("a", "b"), 0.01)) == (10, "unclear")
