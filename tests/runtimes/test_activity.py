from hypothesis import given, settings
from hypothesis import strategies as st

from kernellab._runtimes.cuda.activity import busy_ns


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 60), st.integers(0, 20))))
def test_busy_time_is_the_union_of_the_intervals(spans):
    intervals = [(start, start + length) for start, length in spans]
    assert busy_ns(intervals) == len({t for interval in intervals for t in range(*interval)})
