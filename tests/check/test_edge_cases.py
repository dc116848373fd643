"""Faults that only the inputs of real programs show, each beside its right form."""

import math

import pytest
import torch
import torch.nn.functional as F

import kernellab as kl

ROWS = "x:f32[m,n] -> f32[m,n]"


def normalise(x, floor=1e-12):
    return x / x.norm(dim=-1, keepdim=True).clamp_min(floor)


def logsumexp_by_halves(x, is_guarded=True):
    parts = []
    for half in x.chunk(2, -1):
        top = half.amax(-1, keepdim=True)
        top = top.nan_to_num(neginf=0) if is_guarded else top
        parts.append((half - top).exp().sum(-1, keepdim=True).log() + top)
    return torch.cat(parts, -1).logsumexp(-1)


def masked_mean(x, keep, least=1):
    return (x * keep).sum(-1) / keep.sum(-1).clamp_min(least)


def histogram(ids, dtype=torch.int64):
    return F.one_hot(ids, 64).to(dtype).sum(0, dtype=dtype).long()


def mean_loss(x, y, least=1):
    losses = F.cross_entropy(x, y, reduction="none")
    return losses.sum() / (y != -100).sum().clamp_min(least)


FAULTS = {
    "zeros": (normalise, ROWS, "m=8 n=40", lambda x: normalise(x, 0), "'x' is all 0"),
    "equal values": (
        lambda x: (x - x.amin(-1, True)) / (x.amax(-1, True) - x.amin(-1, True)).clamp_min(1e-3),
        "x:f32[m,n] in 1..9 -> f32[m,n]",
        "m=8 n=40",
        lambda x: (x - x.amin(-1, True)) / (x.amax(-1, True) - x.amin(-1, True)),
        "'x' has equal values",
    ),
    "minus infinity": (
        logsumexp_by_halves,
        "x:f32[m,n] -> f32[m]",
        "m=8 n=40",
        lambda x: logsumexp_by_halves(x, False),
        "minus infinity in 'x'",
    ),
    "huge values": (
        lambda x: F.softplus(x / 8),
        "x:f32[n] -> f32[n]",
        "n=500",
        lambda x: (x / 8).exp().log1p(),
        "huge values",
    ),
    "ends of integers": (
        lambda a: a.int().abs(),
        "a:i32[n] -> i32[n]",
        "n=50",
        lambda a: a.float().abs().double().long().clamp(max=2**31 - 1).int(),
        "elements are off",
    ),
    "equal indices": (
        histogram,
        "ids:i64[n] in 0..64 -> i64[64]",
        "n=300",
        lambda ids: histogram(ids, torch.uint8),
        "equal indices",
    ),
    "masks": (
        masked_mean,
        "x:f32[m,n] keep:bool[m,n] -> f32[m]",
        "m=8 n=400",
        lambda x, keep: masked_mean(x, keep, 0),
        "'keep' is all false",
    ),
    "nothing but padding": (
        mean_loss,
        "x:f32[m,v] y:i64[m] in 0..v or -100 -> f32[]",
        "m=64 v=10",
        lambda x, y: mean_loss(x, y, 0),
        "nothing but the `or` value",
    ),
    "alias": (
        lambda x: x.clone(),
        ROWS,
        "m=8 n=40",
        lambda x: x.contiguous(),
        "shares its memory with the input 'x'",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_found_and_named(name, device):
    reference, signature, case, wrong, words = FAULTS[name]
    impls = {"right": lambda *inputs: reference(*inputs), "wrong": wrong}
    result = kl.check(kl.Problem(reference, signature), impls, cases=case, device=device)
    assert [run.verdict for run in result.runs] == ["right", "wrong"], result
    assert words in result.runs[1].reason


def test_a_fixed_tolerance_gets_rows_of_zeros_too():
    problem = kl.Problem(normalise, ROWS, compare=kl.close(rtol=1e-3, atol=1e-3))
    result = kl.check(problem, normalise, lambda x: normalise(x, 0), cases="m=8 n=40")
    assert [run.verdict for run in result.runs] == ["right", "wrong"], result


def test_indices_do_not_repeat_where_the_last_write_would_win():
    def store(cache, slots, x):
        return cache.index_put((slots,), x)

    problem = kl.Problem(store, "cache:f32[s,4] slots:i64[t] in 0..s x:f32[t,4] -> f32[s,4]")
    in_reverse = lambda cache, slots, x: store(cache, slots.flip(0), x.flip(0))  # noqa: E731
    assert kl.check(problem, in_reverse, cases="s=20000 t=3", device="cpu")


def test_a_view_is_right_where_the_reference_returns_one():
    problem = kl.Problem(lambda x: x.T, "x:f32[m,n] -> f32[n,m]")
    assert kl.check(problem, lambda x: x.transpose(0, 1), cases="m=3 n=5")


def test_an_empty_batch_is_tried_and_may_be_refused():
    def divides(x):
        return x * (len(x) // len(x)) * 2

    def refuses(x):
        assert len(x) > 0
        return x * 2

    problem = kl.Problem(lambda x: x * 2, ROWS)
    result = kl.check(problem, divides, refuses, device="cpu")
    failed = [(run.impl, run.verdict, run.case["m"]) for run in result.runs if run.reason]
    assert sorted(failed) == [("divides", "crashed", 0), ("refuses", "unsupported", 0)]

    again = kl.check(problem, divides, lambda x: x + x, cases="m=0 n=31", device="cpu")
    assert [(run.verdict, run.cause) for run in again.runs] == [
        ("crashed", None),
        ("unsupported", "no-inputs"),
    ]


def test_being_right_only_on_an_empty_batch_proves_nothing():
    def launches_nothing_or_refuses(x):
        assert len(x) == 0
        return x * 2

    problem = kl.Problem(lambda x: x * 2, ROWS)
    result = kl.check(problem, launches_nothing_or_refuses, device="cpu")
    assert [run.case["m"] for run in result.runs if run.verdict == "right"] == [0]
    assert result.status == 3
    assert "ran at no case here" in str(result)


def test_an_axis_of_one_and_an_empty_sum_are_tried():
    def squeezes(a, b):
        return (a.squeeze() if len(a) > 1 else a) @ b

    def leaves_it_unwritten(a, b):
        return a @ b if len(b) else a.new_empty(len(a), b.shape[1])

    problem = kl.Problem(torch.matmul, "a:f32[m,k] b:f32[k,n] -> f32[m,n]")
    result = kl.check(problem, squeezes, leaves_it_unwritten, device="cpu")
    failed = {(run.impl, run.case["k"]) for run in result.runs if run.verdict != "right"}
    assert failed == {("squeezes", 1), ("leaves_it_unwritten", 0)}, result


def test_state_kept_from_a_call_at_another_size_or_scalar_is_wrong():
    def keyed(key):
        tables = {}

        def rotate(x, base):
            angles = base * torch.arange(len(x))[:, None] / 64
            table = tables.setdefault(key(x, base), angles)
            return x * table[torch.arange(len(x)) % len(table)].cos()

        return rotate

    problem = kl.Problem(
        lambda x, base: x * (base * torch.arange(len(x))[:, None] / 64).cos(),
        "x:f32[m,n] base:float=2.0 -> f32[m,n]",
    )
    impls = {
        "both": keyed(lambda x, base: (len(x), base)),
        "base": keyed(lambda x, base: base),
        "size": keyed(lambda x, base: len(x)),
    }
    result = kl.check(problem, impls, cases="m=20 n=8", device="cpu")
    assert [run.verdict for run in result.runs] == ["right", "wrong", "wrong"], result
    assert "fails when m > 10" in result.runs[1].reason


def test_a_fault_of_the_first_call_alone_is_not_hidden_by_calls_at_other_sizes():
    def first(fault):
        turns = iter([fault])
        return lambda x: next(turns, torch.neg)(x)

    impls = {"wrong": first(torch.zeros_like), "crashed": first(lambda x: (-x)[len(x)])}
    result = kl.check(kl.Problem(torch.neg, ROWS), impls, cases="m=8 n=8", device="cpu")
    assert [run.verdict for run in result.runs] == list(impls), result


def test_sums_that_fp8_tensor_cores_cut_off_are_no_bias():
    def fast(a, b):
        total = torch.zeros(len(a), b.shape[1])
        for p, q in zip(a.float().split(32, 1), b.float().split(32), strict=True):
            terms = torch.cat([p[..., None] * q, total[:, None]], 1)
            unit = (terms.abs().amax(1, True).clamp_min(1e-30).log2().floor() - 13).exp2()
            total = ((terms / unit).trunc() * unit).sum(1)
        return total.bfloat16()

    problem = kl.Problem(
        lambda a, b: (a.float() @ b.float()).bfloat16(),
        "a:f8e4m3[m,k] b:f8e4m3[k,n] -> bf16[m,n]",
    )
    assert kl.check(problem, fast, cases="m=4 n=32 k=1100", device="cpu")


@pytest.mark.parametrize("dtype", ["bf16", "f16"])
def test_a_bias_within_the_tolerance_of_each_element_is_wrong(dtype):
    bias = {"bf16": 1.02, "f16": 1.0025}[dtype]
    problem = kl.Problem(lambda x, w: F.rms_norm(x, w.shape, w, 1e-6), "x:T[m,n] w:T[n] -> T[m,n]")

    def scaled(factor):
        return lambda x, w: (F.rms_norm(x.float(), w.shape, w.float(), 1e-6) * factor).to(x.dtype)

    impls = {"right": scaled(1), "large": scaled(bias), "small": scaled(1 / bias)}
    result = kl.check(problem, impls, cases="m=8 n=512", dtype=dtype)
    assert [run.verdict for run in result.runs] == ["right", "wrong", "wrong"], result


def test_a_formula_that_passes_through_its_limit_is_right():
    problem = kl.Problem(lambda x: 30 * (x / 30).tanh(), "x:f32[n] -> f32[n]")
    assert kl.check(problem, lambda x: 60 * torch.sigmoid(x / 15) - 30, cases="n=4096")


def test_minus_infinity_is_no_mask_in_a_maximum_of_magnitudes():
    def by_bits(x):
        return (x.abs().amax(-1).clamp_min(1e-9).view(torch.int32) >> 23) - 126

    problem = kl.Problem(
        lambda x: x.abs().amax(-1).clamp_min(1e-9).frexp().exponent, "x:f32[m,n] -> i32[m]"
    )
    assert kl.check(problem, by_bits, cases="m=8 n=40")


def test_a_selection_may_break_ties_in_any_way_and_must_pass_over_minus_infinity():
    def last_of_the_largest(x):
        return x.shape[-1] - 1 - x.flip(-1).argmax(-1)

    problem = kl.Problem(
        lambda x: x.argmax(-1), "x:f32[m,n] -> i64[m]", compare=kl.same_choice("x")
    )
    assert kl.check(problem, last_of_the_largest, cases="m=8 n=40")
    starts_at_zero = lambda x: x.nan_to_num(neginf=math.inf).argmax(-1)  # noqa: E731
    assert not kl.check(problem, starts_at_zero, cases="m=8 n=40")


def test_a_length_that_ends_with_a_tile_is_tried():
    def total(x, lens):
        return x.where(torch.arange(x.shape[1]) < lens[:, None], 0).sum(-1)

    def loses_a_full_last_tile(x, lens):
        return total(x, lens - 128 * (lens % 128 == 0))

    problem = kl.Problem(total, "x:f32[b,n] lens:i32[b] in 1..n+1 -> f32[b]")
    [run] = kl.check(problem, loses_a_full_last_tile, cases="b=3 n=1000", device="cpu").runs
    assert run.verdict == "wrong"
    assert "multiples of a tile's size" in run.reason


def test_a_failure_shrinks_to_sizes_that_have_fewer_edge_cases():
    def reference(x, picks):
        return x.softmax(-1) + 0 * picks[:, None]

    def fails_on_a_mask(x, picks):
        return reference(x, picks).where(x > -math.inf, 1)

    problem = kl.Problem(reference, "x:f32[b,n] picks:i32[b] in 0..n -> f32[b,n]")
    [run] = kl.check(problem, fails_on_a_mask, cases="b=1 n=100", device="cpu").runs
    assert run.reason.endswith("The smallest failing case found is b=1 n=2.")
