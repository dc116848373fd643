import runpy
from pathlib import Path

import pytest

import kernellab as kl

groups = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/known_verdicts.py"))["groups"]


@pytest.mark.parametrize("name", groups())
def test_right_ones_are_accepted_and_wrong_ones_refused(name, device):
    group = groups()[name]
    expected = {f"+{n}": "right" for n in group.right} | {f"-{n}": "wrong" for n in group.wrong}
    impls = dict(zip(expected, [*group.right.values(), *group.wrong.values()], strict=True))
    result = kl.check(group.problem, impls, cases=group.case, device=device, seed=len(name))
    assert {run.impl: run.verdict for run in result.runs} == expected, result
