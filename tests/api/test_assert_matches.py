import dataclasses
import os
import sys

import pytest
import torch
import torch.nn.functional as F

import kernellab as kl


def rms_norm(x, w, eps):
    return (x.float() * (x.float().square().mean(-1, keepdim=True) + eps).rsqrt()).to(x.dtype) * w


def fused(x, w, eps):
    return F.rms_norm(x, w.shape, w, eps)


@pytest.fixture
def x(device):
    return torch.randn(33, 200, generator=torch.Generator().manual_seed(0)).to(device)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_it_returns_the_kernels_output_or_says_what_is_off(x, dtype):
    x, w = x.to(dtype), x[0].to(dtype)
    assert torch.equal(kl.assert_matches(fused, rms_norm, x, w, eps=1e-6), fused(x, w, 1e-6))

    def loses_the_tail(x, w, eps):
        return fused(x, w, eps) * (torch.arange(33, device=x.device) < 32)[:, None]

    with pytest.raises(AssertionError, match=r"(?s)loses_the_tail.*all in row 32: the last"):
        kl.assert_matches(loses_the_tail, rms_norm, x, w, eps=1e-6)


def test_the_tolerance_follows_the_values(x):
    with pytest.raises(AssertionError, match="They are zero"):
        kl.assert_matches(torch.zeros_like, torch.tanh, x * 1e-9)
    kl.assert_matches(lambda x: 100 * torch.sigmoid(x / 25) - 50, lambda x: 50 * (x / 50).tanh(), x)


def test_an_update_in_place_happens_once_and_random_numbers_stay(x):
    p, want, state = x.clone(), x - 0.5 * x, torch.get_rng_state()
    kl.assert_matches(lambda p, g: p.add_(g, alpha=-0.5), lambda p, g: p.sub_(0.5 * g), p, x)
    assert torch.equal(p, want)
    assert torch.equal(torch.get_rng_state(), state)


def test_guards_find_what_the_values_do_not_show(x):
    def unwritten(x):
        out = torch.empty_like(x)
        torch.neg(x[:-1], out=out[:-1])
        return out

    before = x.clone()
    with pytest.raises(AssertionError, match="never wrote them"):
        kl.assert_matches(unwritten, torch.neg, x)
    with pytest.raises(AssertionError, match="changed its input 'x'"):
        kl.assert_matches(lambda x: x.neg_().clone(), torch.neg, x)
    assert torch.equal(x, before)
    kl.assert_matches(kl.Impl(torch.neg_, scratch="x"), torch.neg, x)
    assert torch.equal(x, -before)


def test_nested_arguments_and_results_with_constants(x):
    @dataclasses.dataclass
    class Result:
        top: torch.Tensor
        more: dict

    def stats(pair, options, dim, bias=None):
        y = pair[0] * pair[1]["w"] if options["how"] == "mul" else None
        return Result(y.amax(dim), {"sum": y.sum(dim), "none": bias, "rows": len(y)})

    def mine(pair, options, dim, bias=None, rows=0):
        right = stats(pair, options, dim)
        return Result(right.top, {"rows": len(pair[0]) + rows, "sum": right.more["sum"]})

    arguments = (x, {"w": x[:1].expand(33, -1)}), {"how": "mul"}
    assert kl.assert_matches(mine, stats, *arguments, dim=1, bias=None).more["rows"] == 33
    with pytest.raises(AssertionError, match="gives 34 for 33"):
        kl.assert_matches(lambda *a, dim: mine(*a, dim, rows=1), stats, *arguments, dim=1)


def test_the_copies_have_the_strides_of_the_arguments(x):
    seen = set()
    kl.assert_matches(lambda x: (seen.add(x.stride()), -x)[1], torch.neg, x[::2, 5:50].T)
    assert seen == {(1, 400)}


def test_a_fault_that_needs_the_arguments_own_alignment_is_found(x):
    with pytest.raises(AssertionError, match="wrong on the arguments themselves"):
        kl.assert_matches(lambda x: -x * (x.data_ptr() % 16 == 0), torch.neg, x[0, 1:])


def test_gradients_are_judged_on_request_and_none_is_left(x):
    x, w = x.clone().requires_grad_(), x[0].clone().requires_grad_()

    def forgets_w(x, w, eps):
        return fused(x, w.detach(), eps)

    kl.assert_matches(forgets_w, rms_norm, x, w, 1e-6)
    kl.assert_matches(forgets_w, rms_norm, x, w.detach(), 1e-6, backward=True)
    with pytest.raises(AssertionError, match="gradient of w"):
        kl.assert_matches(forgets_w, rms_norm, x, w, 1e-6, backward=True)
    assert kl.assert_matches(fused, rms_norm, x, w, 1e-6, backward=True).requires_grad
    assert x.grad is w.grad is None


def test_modules_are_compared_with_their_weights(x):
    reference, mine = (torch.nn.Linear(200, 7).to(x.device) for _ in range(2))
    with pytest.raises(AssertionError, match="weights of a module"):
        kl.assert_matches(mine, reference, x)
    mine.load_state_dict(reference.state_dict())
    kl.assert_matches(mine, reference, x, backward=True)


def test_inference_mode_empty_tensors_and_options(x):
    with torch.inference_mode():
        kl.assert_matches(lambda x: x.mul_(2), lambda x: x.add_(x), x + 1)
    assert kl.assert_matches(torch.neg, torch.neg, x[:0]).shape == (0, 200)
    approximate = torch.nn.GELU(approximate="tanh")
    kl.assert_matches(approximate, F.gelu, x, compare=kl.close(atol=1e-3))
    with pytest.raises(AssertionError):
        kl.assert_matches(approximate, F.gelu, x)


def test_complex_values_and_random_kernels(x):
    z = torch.complex(x, x.flip(0)).T
    kl.assert_matches(lambda z: z * z, torch.square, z)
    with pytest.raises(AssertionError):
        kl.assert_matches(lambda z: z * z.conj(), torch.square, z)
    kl.assert_matches(lambda x: 2 * x * (torch.rand_like(x) < 0.5), lambda x: F.dropout(x), x)
    with pytest.raises(AssertionError):
        kl.assert_matches(lambda x: F.dropout(x, 0.4), lambda x: F.dropout(x), x)


def test_a_change_inside_an_object_is_refused_and_not_passed_over(x):
    cache = dataclasses.make_dataclass("Cache", ["keys"])(torch.zeros_like(x))

    def reads(x, cache):
        return x + cache.keys

    def writes(x, cache):
        return reads(x, cache), cache.keys.zero_().clone()

    def replaces(x, cache):
        cache.keys = x.clone()
        return reads(x, cache)

    kl.assert_matches(reads, reads, x, cache)
    for reference in (writes, replaces):
        with pytest.raises(kl.UsageError, match="changes 'keys' in a Cache"):
            kl.assert_matches(reads, reference, x, cache)
        with pytest.raises(kl.UsageError, match="changes 'keys' in a Cache"):
            kl.Problem(reference, example=(x, cache))


def test_errors_name_the_culprit(x):
    with pytest.raises(ZeroDivisionError):
        kl.assert_matches(lambda x: 1 // 0, torch.neg, x)
    with pytest.raises(kl.UsageError, match="reference fails"):
        kl.assert_matches(torch.neg, lambda x: x @ x, x)
    with pytest.raises(kl.UsageError, match="no finite value"):
        kl.assert_matches(torch.log, torch.log, -1 - x.abs())
    with pytest.raises(kl.UsageError, match="reference is a function"):
        kl.assert_matches(torch.neg, -x, x)


def test_pytest_shows_the_users_line_and_the_diagnosis(write, python):
    write(
        "test_k.py",
        """
        import torch, kernellab as kl
        def test_k(): kl.assert_matches(torch.abs, torch.relu, torch.linspace(-1, 1, 9))
        """,
    )
    shown = python("-m", "pytest", "-q", "-p", "no:cacheprovider").stdout
    assert "4 of 9 elements are off" in shown
    assert "matching.py" not in shown


@pytest.mark.skipif(sys.version_info < (3, 11), reason="needs notes on exceptions")
@pytest.mark.skipif(torch.accelerator.is_available(), reason="needs a machine with no GPU")
def test_triton_without_a_gpu_is_pointed_to_its_interpreter(write, python):
    write(
        "k.py",
        """
        import torch, triton, triton.language as tl, kernellab as kl

        @triton.jit
        def kernel(x, out):
            tl.store(out, 2 * tl.load(x))

        def twice(x):
            kernel[(1,)](x, out := torch.empty_like(x))
            return out

        kl.assert_matches(twice, lambda x: 2 * x, torch.ones(1))
        """,
    )
    assert "TRITON_INTERPRET=1" in python("k.py", env=os.environ | {"TRITON_INTERPRET": "0"}).stderr
    done = python("k.py", env=os.environ | {"TRITON_INTERPRET": "1"})
    assert done.returncode == 0, done.stderr


def test_time_gives_an_interval_and_says_that_nothing_was_checked(x):
    for run in (kl.time(torch.mm, x, x.T), kl.time(lambda: torch.ones(9).to(x.device) + 1)):
        assert run.verdict == "unchecked"
        assert run.time_us.low <= float(run.time_us) <= run.time_us.high
        assert "Nothing was checked" in str(run)
