import shlex

import pytest
import torch
import torch.nn.functional as F

import kernellab as kl

SUM = kl.Problem(lambda x: x.sum(-1), "x:f32[m,n] -> f32[m]")


def padded_with_ones(x):
    return F.pad(x, (0, (1 << (x.shape[1] - 1).bit_length()) - x.shape[1]), value=1).sum(-1)


@pytest.mark.parametrize(
    ("fn", "rule", "smallest"),
    [
        (lambda x: x[:, : x.shape[1] // 64 * 64].sum(-1), "n % 64 != 0.", "m=1 n=1"),
        (lambda x: x[:, :256].sum(-1), "n > 256.", "m=1 n=257"),
        (padded_with_ones, "n is no power of two.", "m=1 n=3"),
    ],
)
def test_the_rule_of_the_failing_sizes_is_stated(fn, rule, smallest):
    (run,) = kl.check(SUM, fn, cases="m=9 n=1000", device="cpu").runs
    assert f"It fails when {rule} The smallest failing case found is {smallest}." in run.reason
    assert run.case == {"m": 9, "n": 1000}


@pytest.mark.parametrize("seed", range(3))
def test_a_failure_that_depends_on_the_values_gets_no_rule_of_sizes(seed):
    (run,) = kl.check(
        SUM, lambda x: x.clamp(max=2).sum(-1), cases="m=8 n=1000", seed=seed, device="cpu"
    ).runs
    assert "smallest failing case" in run.reason
    assert "fails when" not in run.reason


def test_the_again_line_reproduces_the_smallest_case(cli, write):
    write("k.py", "def add(a, b):\n    y = a + b\n    y[128:] = 0\n    return y\n")
    (run,) = kl.check("add", "k.py:add", cases="n=100000").runs
    assert "n=129" in run.again
    assert cli(*shlex.split(run.again)[1:]).returncode == 1


def test_a_crash_at_a_smaller_size_costs_nothing():
    def aborts_when_small(x):
        if x.shape[1] < 100:
            __import__("os").abort()
        return x.sum(-1) + 1

    result = kl.check(SUM, aborts_when_small, lambda x: x.sum(1), cases="m=1 n=1000", device="cpu")
    assert [run.verdict for run in result.runs] == ["wrong", "right"], result


def test_rows_that_fail_are_described_by_their_lengths():
    def total(x, lens, tile=1):
        return (x * (torch.arange(x.shape[1]) < (lens // tile * tile)[:, None])).sum(-1)

    problem = kl.Problem(total, "x:f32[m,n] lens:i32[m] in 0..n+1 -> f32[m]")
    (run,) = kl.check(
        problem, lambda x, lens: total(x, lens, 4), cases="m=64 n=99", device="cpu"
    ).runs
    assert "only on rows where 'lens' is no multiple of 4" in run.reason
