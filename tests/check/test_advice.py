"""Blame goes where it belongs, and every hint works when it is followed."""

import dataclasses

import pytest
import torch

import kernellab as kl


def reason(problem, impl, cases, **options):
    (run,) = kl.check(problem, impl, cases=cases, **options).runs
    assert run.verdict == "wrong", run
    return run.reason


@pytest.mark.parametrize("dtype", ["bf16", "f8e4m3", "f8e5m2", "i32"])
def test_a_computed_value_with_the_fill_patterns_bits_is_not_called_unwritten(dtype, device):
    problem = kl.Problem(torch.clone, "x:T[n] -> T[n]")

    def all_ones(x):
        return torch.full_like(x.view(torch.uint8), 0xFF).view(x.dtype)

    said = reason(problem, all_ones, "n=300", dtype=dtype, device=device)
    assert "wrote" not in said
    assert ("computed as NaN" in said) == (dtype != "i32")
    assert "never wrote" in reason(problem, torch.empty_like, "n=300", dtype=dtype, device=device)


def test_ties_are_blamed_only_where_indices_pick_equal_values():
    argmax = kl.Problem(lambda v: v.argmax(0), "v:i32[m,n] in 0..3 -> i64[n]")

    def last(v):
        return len(v) - 1 - v.flip(0).argmax(0)

    assert "kl.same_choice('v', dim=-2)" in reason(argmax, last, "m=9 n=40")
    followed = dataclasses.replace(argmax, compare=kl.same_choice("v", dim=-2))
    assert kl.check(followed, last, cases="m=9 n=40")
    assert "same_choice" not in reason(argmax, lambda v: v.argmin(0), "m=9 n=40")
    add = kl.Problem(torch.add, "a:i32[n] b:i32[n] -> i32[n]")
    assert "same_choice" not in reason(add, torch.sub, "n=40")


@pytest.mark.parametrize("offset", [1e3, 1e4, 1e5])
def test_cancellation_is_not_taken_for_a_lower_precision(offset):
    add = kl.Problem(torch.add, "a:f32[n] b:f32[n] -> f32[n]")
    assert "precision" not in reason(add, lambda a, b: (a + offset) + b - offset, "n=4096")
    gemm = kl.Problem(torch.matmul, "a:f32[m,k] b:f32[k,n] -> f32[m,n]")
    assert "precision" not in reason(gemm, lambda a, b: a @ b + 9 * offset - 9 * offset, "m=n=k=64")


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, grad):
        return grad.mul_(2)


def test_the_hint_for_an_overwritten_gradient_works():
    problem, options = kl.Problem(lambda x: 2 * x, "x:f32[n] -> f32[n]"), {"backward": True}

    def double(x):
        return Doubling.apply(x)

    assert "--scratch grad" in reason(problem, double, "n=64", **options)
    assert kl.bench(problem, double, cases="n=64", scratch="grad", rounds=2, **options)
    assert kl.check(problem, kl.Impl(double, scratch=["grad"]), cases="n=64", **options)


def test_the_hint_for_an_overwritten_input_works():
    problem = kl.Problem(torch.add, "a:f32[n] b:f32[n] -> f32[n]")

    def add(a, b):
        return a.add_(b).clone()

    assert "scratch=['a']" in reason(problem, add, "n=64")
    assert kl.bench(problem, kl.Impl(add, scratch=["a"]), cases="n=64", rounds=2)
    assert "'a'" in reason(problem, kl.Impl(add, scratch=["b"]), "n=64")
    with pytest.raises(kl.UsageError, match="'c' is no input"):
        kl.check(problem, add, scratch="c")


def test_filled_outputs_are_suggested_only_to_a_function_that_can_take_them():
    problem = kl.Problem(torch.neg, "x:f32[n] -> f32[n]")
    assert "filled" not in reason(problem, lambda x: None, "n=8")
    assert "filled" in reason(problem, lambda x, out=None: None, "n=8")


def test_a_size_that_inputs_cannot_serve_is_passed_over():
    def inputs(n):
        return torch.randn(n // 64, 64).view(n)

    problem = kl.Problem(torch.neg, "x:f32[n] -> f32[n]", inputs=inputs)
    result = kl.check(problem, lambda x: -x)
    assert result.ok
    assert {run.cause for run in result.runs} == {None, "no-inputs"}
    with pytest.raises(kl.UsageError, match="`inputs` failed at n=31"):
        kl.check(problem, lambda x: -x, cases="n=31")


def scan(q, k, v):
    state, rows = torch.zeros_like(q[0]), []
    for row in q:
        rows.append(state := 0.5 * state + row)
    return torch.stack(rows)


@pytest.mark.parametrize(
    "reference",
    [
        lambda q, k, v: (q @ k.T / 4).softmax(-1) @ v,
        lambda q, k, v: torch.nn.functional.scaled_dot_product_attention(q[None], k[None], v[None])[
            0
        ],
        scan,
    ],
)
def test_the_labs_sizes_fit_a_budget(reference):
    problem = kl.Problem(reference, "q:f32[s,16] k:f32[s,16] v:f32[s,16] -> f32[s,16]")
    result = kl.check(problem, lambda q, k, v: None, device="cpu")
    assert 1000 < max(run.case["s"] for run in result.runs) < 5000
