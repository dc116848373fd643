import runpy
from pathlib import Path

import pytest

groups = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/known_verdicts.py"))["groups"]


@pytest.mark.parametrize("name", groups())
def test_right_ones_are_accepted_and_wrong_ones_refused(name, verdicts):
    group = groups()[name]
    expected = {f"+{n}": "right" for n in group.right} | {f"-{n}": "wrong" for n in group.wrong}
    impls = [*group.right.values(), *group.wrong.values()]
    said = dict(
        zip(expected, verdicts(group.problem, group.case, *impls, briefly=False), strict=True)
    )
    assert {name: each.partition(":")[0] for name, each in said.items()} == expected, said
