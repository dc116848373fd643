import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from kernellab import Interval
from kernellab._stats.estimates import (
    ALPHA,
    alpha_at,
    central,
    critical_t,
    ratio_interval,
    time_interval,
)
from kernellab._stats.ratios import quotient, read

times = st.lists(st.floats(0.01, 1e6), min_size=2, max_size=40)


def test_the_central_figure_is_the_mean_of_the_middle_half():
    assert central([1000, 1, 4, 3, 5, 8, 2, 900]) == 5


def test_the_risks_of_all_looks_add_up_to_the_stated_one():
    assert sum(map(alpha_at, range(1, 10_000))) == pytest.approx(ALPHA, rel=1e-3)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(times, st.floats(0.1, 10))
def test_intervals_are_ordered_and_ratios_are_exact_for_scaled_samples(samples, factor):
    time = time_interval(samples)
    assert 0 < time.low <= time.value <= time.high < np.inf
    assert ratio_interval([factor * s for s in samples], samples).value == pytest.approx(factor)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.floats(1, 2), min_size=8, max_size=40), st.integers(1, 5))
def test_they_agree_with_scipy(samples, look):
    assert central(samples) == pytest.approx(stats.trim_mean(samples, 0.25))
    low, high = stats.mstats.trimmed_mean_ci(np.log(samples), (0.25, 0.25), alpha=alpha_at(look))
    found = time_interval(samples, look=look)
    assert np.log(found.high / found.low) == pytest.approx(high - low, abs=1e-9)


@pytest.mark.parametrize("degrees", [1, 2, 3, 4, 5, 30, 31, 49_999])
@pytest.mark.parametrize("look", [None, 1, 30])
def test_students_t_agrees_with_scipy(degrees, look):
    alpha = alpha_at(look)
    assert critical_t(degrees, alpha) == pytest.approx(stats.t.isf(alpha / 2, degrees), rel=1e-7)


def test_samples_on_one_tick_are_not_exact():
    assert time_interval([1.024] * 20, resolution=0.032).relative_width > 0.005


@pytest.mark.parametrize(
    ("low", "high", "reading"),
    [
        (1.011, 1.03, "faster"),
        (0.9, 0.989, "slower"),
        (0.995, 1.009, "same"),
        (1.005, 1.02, "unclear"),
    ],
)
def test_readings(low, high, reading):
    assert read(Interval((low + high) / 2, low, high), 0.01) == reading


def test_errors_of_a_quotient_add_in_quadrature():
    found = quotient(Interval(2, 2 / 1.003, 2 * 1.003), Interval(1, 1 / 1.004, 1.004))
    assert (found.value, found.high) == pytest.approx((2, 2 * 1.005), rel=1e-5)
