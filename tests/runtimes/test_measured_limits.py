"""A GPU's limits are measured once, unless the measurement cannot be trusted."""

import itertools
import time

import pytest

from kernellab._files.writing import cache_folder
from kernellab._runtimes.measured_limits import KEPT_SECONDS, MeasuredLimits


@pytest.fixture
def rate():
    """As a new worker finds it. Each measurement gives one more than the last."""
    count = itertools.count(1.0)

    def rate(gpu="first", name="copy", undisturbed=(True, True)):
        limits = MeasuredLimits(lambda: [gpu], iter(undisturbed).__next__)
        found = limits.rate(name, count.__next__)
        assert limits.rate(name, count.__next__) == found
        return found

    return rate


def test_each_limit_of_each_gpu_is_measured_once_a_day(rate, monkeypatch):
    assert [rate(), rate("second"), rate(name="f16"), rate(), rate("second")] == [1, 2, 3, 1, 2]
    tomorrow = time.time() + KEPT_SECONDS
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert [rate(), rate()] == [4, 4]


@pytest.mark.parametrize("undisturbed", [(False, True), (True, False)])
def test_a_disturbed_measurement_is_not_kept(rate, undisturbed):
    assert [rate(undisturbed=undisturbed), rate(), rate()] == [1, 2, 2]


def test_a_damaged_or_unwritable_cache_only_costs_time(rate, monkeypatch):
    rate()
    [stored] = cache_folder().glob("limits/*")
    stored.write_text("[1")
    assert [rate(), rate()] == [2, 2]
    monkeypatch.setenv("KERNELLAB_CACHE", str(stored))
    assert [rate(), rate()] == [3, 4]
