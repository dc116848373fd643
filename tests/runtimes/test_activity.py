import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernellab._runtimes.cuda.activity import Record, busy_ns, samples_of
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
