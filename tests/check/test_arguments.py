"""Optional tensors, scalars of every kind, and work that depends on the inputs."""

import dataclasses

import pytest
import torch

import kernellab as kl


def affine(x, bias):
    return 2 * x if bias is None else 2 * x + bias


def test_an_optional_tensor_is_tried_with_and_without(device):
    problem = kl.Problem(affine, "x:f32[n] bias:f32[n]? -> f32[n]")
    runs = kl.check(problem, lambda x, bias: affine(x, None), cases="n=1", device=device).runs
    found = [(run.case["bias"], run.verdict, run.bytes) for run in runs]
    assert found == [(True, "wrong", 12), (False, "right", 8)]


def test_scalars_reach_the_kernel_as_python_values(write, cli):
    write(
        "mine.py",
        """
        import kernellab as kl
        def double(x, size, mode, cap, scale):
            return x * 2
        problem = kl.Problem(double, '''x:f32[n] size:tuple=(2,2) mode:str in (max,mean)
            cap:float=None scale:float=1/n -> f32[n]''')
        def fussy(x, size, mode, cap, scale):
            return x * (2 + ((size, mode, cap, scale) == ((1, 3), "mean", None, 1.0)))
        """,
    )
    done = cli(
        "check", "mine.py:problem", "mine.py:fussy", "--case", "n=1 size=(1, 3),(2,2) mode=mean"
    )
    assert done.stdout.count("Again") == 1
    assert '--case "n=1 size=(1,3) mode=mean cap=None"' in done.stdout


def longest_part(x, starts, longest):
    return x * starts.diff().max()


def offsets(n, device):
    cut = int(torch.randint(n, ()))
    return {"starts": torch.tensor([0, cut, n], device=device), "longest": max(cut, n - cut)}


def test_inputs_may_return_scalars_that_follow_its_tensors(device):
    signature = "x:f32[n] starts:i64[3] longest:int -> f32[n]"
    problem = kl.Problem(longest_part, signature, inputs=offsets)
    kernel = lambda x, starts, longest: x * longest  # noqa: E731
    assert kl.bench(problem, kernel, cases="n=50", rounds=2, device=device)
    with pytest.raises(kl.UsageError, match="the case has longest=1"):
        kl.check(problem, kernel, cases="n=50 longest=1", device=device)
    with pytest.raises(kl.UsageError, match="return it from `inputs`"):
        kl.check(dataclasses.replace(problem, inputs=lambda n: {}), kernel, cases="n=50")


def test_work_is_a_formula_or_a_function_of_the_inputs(device):
    def update(x, pool, slots):
        pool.index_copy_(0, slots, x)

    signature = "x:f32[t,8] pool:f32[s,8] slots:i64[t] in 0..s unique -> ()"
    problem = kl.Problem(update, signature, mutates="pool", cases="t=3 s=100")

    def work(**stated):
        stated = dataclasses.replace(problem, **stated)
        [run] = kl.check(stated, update, cases="t=3", device=device).runs
        return run.flops, run.bytes

    assert work() == (None, 96 + 96 + 24)
    assert work(flops=lambda slots, s: (slots >= 0).sum() * s, bytes="7*t") == (300, 21)
    with pytest.raises(kl.UsageError, match=r"`bytes` takes 'slot'.*Did you mean 'slots'"):
        work(bytes=lambda slot: 0)
