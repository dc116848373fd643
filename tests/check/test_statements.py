"""What a signature states holds on all inputs and at all sizes, and what it lacks is named."""

import itertools

import pytest
import torch

import kernellab as kl
from kernellab._check.edge_cases import edge_cases
from kernellab._check.encodings import as_integers
from kernellab._check.inputs import distributions, draw
from kernellab._check.sizes import Sizes
from kernellab._model.cases import Case, complete_case
from kernellab._model.device import DeviceInfo
from kernellab._model.task import Task


def every_draw(statement, device, **sizes):
    problem = kl.Problem(torch.add, f"x:{statement} w:f32[3] -> f32[]")
    task = Task.of(problem, complete_case(sizes, problem._parsed, {}))
    for seed, distribution in enumerate([*distributions(task), *edge_cases(task)]):
        x = draw(task, distribution, seed, torch.device(device))["x"]
        yield (x.float() if x.is_floating_point() else as_integers(x, task.inputs[0])).tolist()


@pytest.mark.parametrize("high", [18, 19, 60_000])
@pytest.mark.parametrize("dtype", ["i32", "u16"])
@pytest.mark.parametrize("order", ["unique", "unique overall", "sorted", "unique sorted"])
def test_every_draw_keeps_its_order(order, dtype, high, device):
    draws = list(every_draw(f"{dtype}[3,5] in 3..{high} {order} or 1", device))
    for rows in draws:
        real = [[value for value in row if value != 1] for row in rows]
        assert all(3 <= value < high for row in real for value in row)
        for group in [[v for row in real for v in row]] if "overall" in order else real:
            assert "unique" not in order or len(set(group)) == len(group)
        for row, values in zip(rows, real, strict=True):
            assert "sorted" not in order or row[: len(values)] == sorted(values)
    assert {1, 3, high - 1} <= {value for rows in draws for row in rows for value in row}
    assert "sorted" in order or any(
        row != sorted(row) and 1 not in row for row in draws[0] + draws[3]
    )


def test_sorted_floats_stay_so(device):
    assert all(
        row == sorted(row) for rows in every_draw("bf16[3,9] sorted", device) for row in rows
    )


@pytest.mark.parametrize(("parts", "total"), [(6, 600), (6, 2), (1, 5), (3, 0)])
def test_splits_are_even_skewed_and_partly_empty(parts, total, device):
    lengths = []
    for starts in every_draw("i32[b+1] splits t", device, b=parts, t=total):
        lengths.append(torch.tensor(starts).diff().tolist())
        assert (starts[0], starts[-1], min(lengths[-1]) >= 0) == (0, total, True)
    if total == 600:
        assert 0 not in lengths[0]
        assert [100] * 6 in lengths
        assert [1, 1, 1, 1, 1, 595] in map(sorted, lengths)
        assert any(each[0] == each[3] == each[4] == each[5] == 0 for each in lengths)


@pytest.mark.parametrize(("parts", "total"), [(6, 600), (6, 2), (1, 5), (3, 0)])
def test_ends_are_splits_without_their_zero(parts, total, device):
    splits = every_draw("i32[b+1] splits t", device, b=parts, t=total)
    ends = every_draw("i32[b] ends t", device, b=parts, t=total)
    assert list(ends) == [each[1:] for each in splits]


def test_the_labs_sizes_allow_what_the_problem_states():
    problem = kl.Problem(
        torch.add,
        "q:f16[b,h,d] k:f16[p,s,hk,d] table:i32[b,m] in 0..p unique overall -> f16[b,h,d]",
        requires="h % hk == 0",
    )
    model = Case({"b": 64, "h": 32, "d": 128, "p": 8192, "s": 16, "hk": 8, "m": 128})
    sizes = Sizes(problem, model, "d % 8 == 0", DeviceInfo("cpu", ""))
    awkward = sizes.awkward()
    for case in [*awkward, sizes.shrunk(2**16), sizes.capped(model, 65), sizes.huge()]:
        b, h, d, p, _, hk, m = case.values.values()
        assert (h % hk, d % 8, p >= b * m) == (0, 0, True)
    assert len(awkward) >= 7
    assert max(Task.of(problem, case).largest_numel for case in awkward) < 2**22
    assert any(case.values["h"] > case.values["hk"] > 1 for case in awkward)
    assert sizes.changed("p", 4096) is sizes.changed("h", 4) is None


def test_a_large_pool_leaves_the_number_of_tokens_awkward():
    signature = "new:f16[t,h,d] cache:f16[p,s,h,d] slots:i64[t] in 0..p*s unique -> ()"
    problem = kl.Problem(torch.add, signature, mutates="cache")
    sizes = Sizes(problem, Case(dict.fromkeys("thdps", 64)), None, DeviceInfo("cpu", ""))
    assert max(case.values["t"] for case in sizes.awkward()) > 256


def test_large_weights_of_experts_leave_the_number_of_tokens_awkward():
    problem = kl.Problem(print, "x:f32[t,k] w:f32[e,k,n] starts:i32[e+1] splits t -> f32[t,n]")
    sizes = Sizes(problem, Case(dict.fromkeys("tken", 64)), None, DeviceInfo("cpu", ""))
    assert max(case.values["t"] for case in sizes.awkward()) > 128


def test_no_call_breaks_what_the_problem_requires():
    def pairs(x):
        if len(x) % 2:
            raise SystemExit
        return -x

    problem = kl.Problem(torch.neg, "x:f32[m,4] -> f32[m,4]", requires="m % 2 == 0")
    right, wrong = kl.check(problem, [pairs, lambda x: pairs(x).abs()], cases="m=36").runs
    assert right.properties["batch_invariant"] == "holds"
    assert "found is m=2." in wrong.reason
    with pytest.raises(kl.UsageError, match='"m=3": the problem requires m % 2 == 0'):
        kl.check(problem, pairs, cases="m=3")


def write_rows(x, ids, step=1):
    out = x.new_zeros(9)
    for place, value in [*zip(ids.tolist(), x, strict=True)][::step]:
        out[place] = value
    return out


def counts(ids):
    return (ids[:, None] == torch.arange(9, device=ids.device)).sum(0)


def part_sums(x, starts):
    return torch.stack([x[a:b].sum() for a, b in itertools.pairwise(starts.tolist())])


MISSING = {
    "unique": (
        lambda x, ids: write_rows(x, ids),
        "x:f32[n] ids:i64[n] in 0..9 {} -> f32[9]",
        lambda x, ids: write_rows(x, ids, -1),
    ),
    "unique overall": (
        lambda x, ids: write_rows(x.flatten(), ids.flatten()),
        "x:f32[n,1] ids:i64[n,1] in 0..9 {} -> f32[9]",
        lambda x, ids: write_rows(x.flatten(), ids.flatten(), -1),
    ),
    "sorted": (
        counts,
        "ids:i64[n] in 0..9 {} -> i64[9]",
        lambda ids: torch.searchsorted(ids, torch.arange(10, device=ids.device)).diff(),
    ),
    "splits n": (
        part_sums,
        "x:f32[n] starts:i64[3+1] {} -> f32[3]",
        lambda x, starts: torch.stack(
            [part.sum() for part in x.tensor_split(starts[1:-1].tolist())]
        ),
    ),
    "in 0..n": (
        lambda x, ids: x[ids % len(x)],
        "x:f32[n] ids:i64[20] {} -> f32[20]",
        lambda x, ids: x[ids.clamp(0, len(x) - 1)],
    ),
    "in 0.0625..4": (torch.abs, "x:f32[n] {} -> f32[n]", lambda x: x.log().exp()),
    "in -4..-0.0625": (torch.exp, "x:f32[n] {} -> f32[n]", lambda x: x.clamp(max=0).exp()),
}


@pytest.mark.parametrize("statement", MISSING)
def test_a_missing_statement_is_named_only_where_it_helps(statement, verdicts):
    reference, signature, kernel = MISSING[statement]
    problem = kl.Problem(reference, signature.format(""))
    lacking, buggy = verdicts(problem, "n=8", kernel, lambda *inputs: kernel(*inputs) + 1)
    assert f"`{statement}`" in lacking
    assert buggy.startswith("wrong")
    assert "`" not in buggy
    assert verdicts(kl.Problem(reference, signature.format(statement)), "n=8", kernel) == ["right"]


def test_a_reference_that_fails_on_any_index_is_told_its_domain():
    problem = kl.Problem(lambda x, ids: x.gather(0, ids), "x:f32[n] ids:i64[m] -> f32[m]")
    with pytest.raises(kl.UsageError, match=r"write `in 0\.\.n`"):
        kl.check(problem, lambda x, ids: x[ids], cases="n=2 m=50", device="cpu")
