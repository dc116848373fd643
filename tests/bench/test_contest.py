import pytest
import torch

import kernellab as kl
from kernellab._stats.estimates import ratio_interval, time_interval

NEGATE = kl.Problem(torch.neg, "x:f32[n] -> f32[n]")


@pytest.fixture
def taking(spend):
    return lambda seconds: lambda x: spend(seconds) or -x


def test_the_winner_is_measured_again_and_figures_follow_from_the_samples(taking):
    impls = {"slow": taking(12), "quick": taking(2), "wrong": torch.abs}
    result = kl.bench(NEGATE, impls, baseline=taking(6), cases={"n": 9}, rounds=8, device="cpu")
    slow, quick, wrong, baseline = result.runs
    assert [run.best for run in result.runs] == [False, True, False, False]
    assert (wrong.time_us, wrong.speedup, wrong.samples_us) == (None, None, [])
    assert slow.baseline_samples_us == baseline.samples_us != quick.baseline_samples_us
    for run in (slow, quick):
        how = {"look": run.looks, "resolution": run.resolution_us}
        assert len(run.samples_us) == 8
        assert run.time_us == time_interval(run.samples_us, **how)
        assert run.speedup == ratio_interval(run.baseline_samples_us, run.samples_us, **how)
    assert slow.speedup.value < 1 < quick.speedup.value


def test_a_wrong_baseline_gives_no_speedup(taking):
    result = kl.bench(NEGATE, taking(0), baseline=torch.abs, cases={"n": 9}, rounds=2, device="cpu")
    assert [(run.verdict, run.speedup) for run in result.runs] == [("right", None), ("wrong", None)]


def test_the_reference_stands_in_for_a_baseline_that_cannot_run_here(taking):
    impls = {"vendor": kl.Impl(torch.negative, requires="sm > 1000")}
    problem = kl.Problem(torch.neg, "x:f32[n] -> f32[n]", impls=impls, baseline="vendor")
    result = kl.bench(problem, taking(0), cases={"n": 9}, rounds=2, device="cpu", cache="warm")
    assert [run.verdict for run in result.runs] == ["right", "unsupported", "right"]
    assert (result.runs[0].baseline, result.runs[0].cache, result.ok) == ("reference", "warm", True)
