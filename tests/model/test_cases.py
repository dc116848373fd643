import numpy as np
import pytest
import torch

import kernellab as kl
from kernellab._check.sizes import Sizes, is_allowed
from kernellab._model.cases import Case, expand_cases
from kernellab._model.device import DeviceInfo

GPU = DeviceInfo("cuda", "a GPU", 90, 132)
GEMM = kl.Problem(torch.matmul, "a:f16[m,k] b:f16[k,n] -> f16[m,n]")
MODEL = Case({"m": 64, "k": 64, "n": 64})


@pytest.mark.parametrize(
    ("cases", "points"),
    [
        ("m=n=1,2", [{"m": 1, "n": 1}, {"m": 2, "n": 2}]),
        ("m=2:6:2 n=2**10", [{"m": m, "n": 1024} for m in (2, 4, 6)]),
        (" m = 1, n = 2 ", [{"m": 1, "n": 2}]),
        ("T=bf16 eps=1e-5", [{"dtype": "bf16", "eps": 1e-5}]),
        ({"m": [1, 2], "n": range(3, 5)}, [{"m": m, "n": n} for m in (1, 2) for n in (3, 4)]),
        ([{"m": np.arange(2)}, "m=7"], [{"m": 0}, {"m": 1}, {"m": 7}]),
    ],
)
def test_sweeps(cases, points):
    assert expand_cases(cases) == points


@pytest.mark.parametrize(
    "cases",
    ["m", "m=", "m=4:1", "m=1:9:0", "m=1 m=2", "m=n=1 n=2", "m=4k", "m=1:10**12", {"m": []}, 5],
)
def test_bad_sweeps_are_refused_at_once(cases):
    with pytest.raises(kl.UsageError):
        expand_cases(cases)


def test_awkward_sizes_have_ones_primes_and_both_sides_of_a_tile():
    sizes = {n for case in Sizes(GEMM, MODEL, None, GPU).awkward() for n in case.values.values()}
    assert {1, 13, 127, 128, 129} <= sizes


@pytest.mark.parametrize(
    "requires",
    ["k % 64 == 0", "m == n and k <= 16", "m % 128 == n % 256 == k % 32 == 0", "n > 5000"],
)
def test_awkward_sizes_stay_within_what_is_required(requires):
    cases = Sizes(GEMM, MODEL, requires, GPU).awkward()
    assert len(cases) >= 4
    assert all(is_allowed(requires, case, GPU) for case in cases)


def test_an_axis_that_is_halved_stays_even():
    problem = kl.Problem(torch.add, "x:f32[s,d] c:f32[s,d//2] -> f32[s,d]")
    cases = Sizes(problem, Case({"s": 1, "d": 2}), None, GPU).awkward()
    assert {case.values["d"] % 2 for case in cases} == {0}


def test_the_huge_case_is_just_beyond_32_bits():
    assert Sizes(GEMM, MODEL, None, GPU).huge().values == {"m": 2**25 + 64, "k": 64, "n": 64}
