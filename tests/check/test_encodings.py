"""Unsigned, complex, e8m0 and packed types. The kernels here touch them only through views."""

from functools import partial

import pytest
import torch

import kernellab as kl

SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def halved(x, is_logical=True):
    signed = x.view(SIGNED[x.dtype])
    return (signed >> 1 & (torch.iinfo(signed.dtype).max if is_logical else -1)).view(x.dtype)


@pytest.mark.parametrize("dtype", ["u16", "u32", "u64"])
def test_unsigned_inputs_reach_their_top_bit(dtype, verdicts):
    right, signed, retyped = verdicts(
        kl.Problem(lambda x: halved(x), "x:T[n] -> T[n]"),
        f"n=64 T={dtype}",
        halved,
        partial(halved, is_logical=False),
        lambda x: halved(x).view(SIGNED[x.dtype]),
    )
    assert right == "right"
    assert signed.startswith("wrong: On large inputs")
    assert "gives -" not in signed
    assert f"the signature says {dtype}[64]" in retyped


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b, conjugates):
        ctx.save_for_backward(*((a.conj(), b.conj()) if conjugates else (a, b)))
        return a * b

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[1], grad * ctx.saved_tensors[0], None


def by_parts(a, b, sign=-1):
    real, imaginary = a.real * b.real + sign * a.imag * b.imag, a.real * b.imag + a.imag * b.real
    return torch.complex(real, imaginary)


def test_complex_values_and_their_gradients_are_judged(verdicts):
    problem = kl.Problem(torch.mul, "a:c64[m,n] b:c64[m,n] -> c64[m,n]")
    right, wrong = verdicts(problem, "m=3 n=20", by_parts, partial(by_parts, sign=1))
    assert right == "right"
    assert "60 of 60 elements are off.\nAt [0, 0].real" in wrong
    impls = (lambda a, b: Product.apply(a, b, True), lambda a, b: Product.apply(a, b, False))
    right, wrong = verdicts(problem, "m=3 n=20", *impls, backward=True)
    assert right == "right"
    assert "'gradient of a'" in wrong


def test_complex_inputs_take_layouts_and_have_a_float64_reference(device):
    problem = kl.Problem(lambda a: a.to(torch.complex64).cumsum(-1), "a:c64[n,m].T -> c64[m,n]")
    scan = lambda a: torch.view_as_complex(torch.view_as_real(a).contiguous().cumsum(-2))  # noqa: E731
    layouts = ["strided", "misaligned"]
    runs = kl.check(problem, scan, cases="m=3 n=9", layout=layouts, device=device).runs
    assert [(run.verdict, run.dtype, run.bytes) for run in runs] == [("right", "c64", 432)] * 2
    assert runs[0].checked_against == "the reference in float64"


def quantised(x, signs_zero=True, bias=127):
    exponents = (x.abs().amax(-1, keepdim=True).clamp_min(1e-20) / 6).log2().ceil()
    scaled = x / exponents.exp2()
    bounds = torch.tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5], device=x.device)
    codes = (scaled.abs()[..., None] > bounds).sum(-1)
    codes = codes + 8 * ((scaled < 0) & ((codes > 0) | signs_zero))
    packed, scales = codes[:, 0::2] | codes[:, 1::2] << 4, (exponents[:, 0] + bias).byte()
    return packed.byte().view(torch.float4_e2m1fn_x2), scales.view(torch.float8_e8m0fnu)


@pytest.mark.parametrize("is_inverse", [False, True])
def test_a_quantiser_that_truncates_may_round_its_scale(is_inverse, verdicts):
    def truncated(x, level=127, scale=lambda s: s, to_whole=torch.trunc):
        top = x.abs().amax(-1, keepdim=True).clamp_min(0.01)
        scaled = x * scale(level / top) if is_inverse else x / scale(top / level)
        return to_whole(scaled).to(torch.int8)

    found = verdicts(
        kl.Problem(lambda x: truncated(x), "x:f16[m,64] -> i8[m,64]"),
        "m=400",
        lambda x: truncated(x.float(), scale=lambda s: s.half().float()),
        lambda x: truncated(x.float(), level=126),
        lambda x: truncated(x.float(), to_whole=torch.round),
        lambda x: truncated(x.float(), to_whole=torch.floor),
    )
    assert [verdict[:5] for verdict in found] == ["right", "wrong", "wrong", "wrong"], found


def test_a_quantiser_gives_packed_values_and_scales(verdicts):
    right, biased, swapped = verdicts(
        kl.Problem(lambda x: quantised(x), "x:f32[m,32] -> codes:f4x2[m,16] scales:e8m0[m]"),
        "m=8",
        partial(quantised, signs_zero=False),
        partial(quantised, bias=128),
        lambda x: quantised(x.view(-1, 2).flip(1).view_as(x)),
    )
    assert right == "right"
    assert "'scales'" in biased
    assert "gives 0x" in swapped


@pytest.mark.parametrize(("dtype", "count"), [("i4x2", 2), ("i4x8", 8)])
def test_every_nibble_of_packed_int4_varies(dtype, count, verdicts):
    def total(w, mask=15):
        nibbles = [w.long() >> 4 * place & 15 for place in range(count)]
        return sum(nibbles[:-1]) + (nibbles[-1] & mask)

    problem = kl.Problem(lambda w: total(w), f"w:{dtype}[n] -> i64[n]")
    right, wrong = verdicts(problem, "n=64", total, partial(total, mask=7))
    assert (right, wrong[:23]) == ("right", "wrong: On normal inputs")


def test_the_callers_own_tensors_may_have_these_types(device):
    a, b = torch.randn(2, 3, 20, dtype=torch.complex64, device=device)
    kl.assert_matches(by_parts, lambda a, b: a * b, a, b, backward=True)
    with pytest.raises(AssertionError, match="60 of 60"):
        kl.assert_matches(partial(by_parts, sign=1), lambda a, b: a * b, a, b)
    x = torch.arange(-9, 9, dtype=torch.int32, device=device).view(torch.uint32)
    assert "x:u32[" in kl.Problem(lambda x: halved(x), example=(x,)).signature
    with pytest.raises(AssertionError, match="9 of 18"):
        kl.assert_matches(partial(halved, is_logical=False), lambda x: halved(x), x)
