"""What Triton computes, to the bit where that is defined. Each `check_` holds on a GPU too.

As a script, it runs them all on the device that is named, and prints their failures as JSON.
"""

import json
import sys
import traceback
from types import SimpleNamespace

import torch

from kernellab._frontends.triton import interpreter

DEVICE = sys.argv[1]
if DEVICE == "cpu":
    interpreter.switch_on()

import triton  # noqa: E402
import triton.language as tl  # noqa: E402
from triton.language import exp2, static_range  # noqa: E402
from triton.language.extra import libdevice  # noqa: E402
from triton.language.extra.cuda import gdc_wait  # noqa: E402
from triton.language.extra.cuda import libdevice as nvidias  # noqa: E402
from triton.language.extra.libdevice import tanh as renamed  # noqa: E402

BF16, E4M3, E5M2 = torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2
INF, NAN = float("inf"), float("nan")
HALF = tl.constexpr(0.5)
RELEASE = tuple(map(int, triton.__version__.split(".")[:2]))


def tensor(values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


def normal(*shape, dtype=BF16, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(DEVICE, dtype)


def every_value(dtype):
    bits = torch.arange(256**dtype.itemsize, device=DEVICE)
    return bits.to(torch.uint8 if dtype.itemsize == 1 else torch.int16).view(dtype)


def same(got, expected, **tolerance):
    got, expected = (torch.as_tensor(each).cpu().double() for each in (got, expected))
    torch.testing.assert_close(got, expected, equal_nan=True, **{"rtol": 0, "atol": 0, **tolerance})


@triton.jit
def apply(X, Y, Out, n, function: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Out + at, function(tl.load(X + at, at < n), tl.load(Y + at, at < n)), at < n)


def mapped(function, x, y=None, dtype=torch.float32):
    out = torch.empty(len(x), dtype=dtype, device=DEVICE)
    block = min(triton.next_power_of_2(len(x)), 4096)
    apply[(triton.cdiv(len(x), block),)](x, x if y is None else y, out, len(x), function, block)
    return out


@triton.jit
def first(x, y):
    return x


def near_every_tie(dtype):
    """Each finite number, each midpoint of two, and the f32 on either side of that."""
    values = every_value(dtype).double()
    values = values[values.isfinite()].sort().values
    ties = ((values[1:] + values[:-1]) / 2).float()
    beside = [torch.nextafter(ties, torch.full_like(ties, end)) for end in (-INF, INF)]
    return torch.cat([values.float(), ties, *beside])


def check_every_bf16_and_fp8_widens_exactly():
    for dtype in (BF16, E4M3, E5M2):
        same(mapped(first, every_value(dtype)), every_value(dtype).float())


def check_narrowing_rounds_to_nearest_even():
    for dtype in (BF16, E4M3, E5M2):
        x = near_every_tie(dtype)
        same(mapped(first, x, dtype=dtype), x.to(dtype))


def check_fp8_saturates_and_bf16_overflows():
    x = tensor([3.4e38, -1e6, INF, NAN])
    same(mapped(first, x, dtype=E4M3), [448, -448, 448, NAN])
    same(mapped(first, x, dtype=E5M2), [57_344, -57_344, 57_344, NAN])
    same(mapped(first, x, dtype=BF16), [INF, -999_424, INF, NAN])


def check_rounding_toward_zero():
    @triton.jit
    def cut(x, y):
        return x.to(y.dtype, fp_downcast_rounding="rtz")

    x = tensor([1.9999, -1.9999, 3.4e38, INF])
    same(mapped(cut, x, x.to(BF16)), [2 - 2**-7, 2**-7 - 2, torch.finfo(BF16).max, INF])
    same(mapped(cut, x, x.half()), [2 - 2**-10, 2**-10 - 2, 65_504, INF])


def check_conversions_between_bf16_and_other_types():
    same(mapped(first, tensor([257, 259, -3], torch.int32), dtype=BF16), [256, 260, -3])
    same(mapped(first, tensor([2.75, -2.75], BF16), dtype=torch.int32), [2, -2])
    same(mapped(first, tensor([1.5, -3], torch.float16), dtype=BF16), [1.5, -3])
    same(mapped(first, tensor([1.0625, 1.1875, 999], BF16), dtype=E4M3), [1, 1.25, 448])


def check_bf16_arithmetic_rounds_each_result():
    @triton.jit
    def mixed(x, y):
        return tl.where(x < y, -tl.abs(x + y), x * y)

    x, y = normal(512), normal(512, seed=1)
    same(mapped(mixed, x, y), torch.where(x < y, -(x + y).abs(), x * y))


def check_a_sum_of_two_masks_wraps():
    @triton.jit
    def masks(x, y):
        return (x > 0) + (y > 0)

    same(mapped(masks, tensor([0, 1, 0, 1]), tensor([0, 0, 1, 1])), [0, 1, 1, 0])


def check_a_constant_takes_the_type_of_bf16():
    @triton.jit
    def tenth(x, y):
        return x * 0.1

    @triton.jit
    def filled(x, y):
        return tl.full(x.shape, 0.1, tl.bfloat16)

    x = normal(64)
    same(mapped(tenth, x), x * tensor([0.1], BF16))
    same(mapped(filled, x), torch.full_like(x, 0.1))


def check_bitcasts_see_the_bits():
    @triton.jit
    def next_up(x, y):
        return (x.to(tl.int16, bitcast=True) + 1).to(tl.bfloat16, bitcast=True)

    same(mapped(next_up, tensor([1, -2], BF16)), [1 + 2**-7, -2 - 2**-6])


def check_a_nan_loses_in_maximum_unless_it_is_propagated():
    @triton.jit
    def plain(x, y):
        return tl.maximum(x, y) + tl.clamp(x, 0.0, 5.0) + tl.max(x)

    @triton.jit
    def propagating(x, y):
        return tl.maximum(x, y, propagate_nan=tl.PropagateNan.ALL)

    x, y = tensor([NAN, 3]), tensor([1, 2])
    same(mapped(plain, x, y), [4, 9])
    same(mapped(propagating, x, y), [NAN, 3])


def check_fma_rounds_once():
    @triton.jit
    def residue(x, y):
        return tl.fma(x, x, y)

    same(mapped(residue, tensor([1 + 2**-12] * 2), tensor([-1 - 2**-11] * 2)), [2**-24] * 2)


def check_a_dot_of_bf16_or_fp8_sums_in_f32():
    @triton.jit
    def square(A, Out):
        at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
        a = tl.load(A + at)
        tl.store(Out + at, tl.dot(a, a.T))

    whole = (4 * normal(64, 64)).round().clamp(-7, 7)
    for dtype in (BF16, E4M3, E5M2):
        out = torch.empty(64, 64, device=DEVICE)
        square[(1,)](whole.to(dtype), out)
        same(out, whole.double() @ whole.double().T)


def check_a_sum_of_bf16_is_rounded_but_does_not_stall():
    @triton.jit
    def total(x, y):
        return tl.sum(x)

    same(mapped(total, tensor([1] * 1024, BF16))[0], 1024)
    same(mapped(total, tensor([256, 1], BF16))[0], 256)


@triton.jit
def then(a1, b1, a2, b2):
    return a1 * a2, b1 * a2 + b2


@triton.jit
def larger(a, b):
    result = b
    if a > b:
        result = a
    return result


def check_reductions_and_scans_with_a_function_of_ones_own():
    @triton.jit
    def recurrence(x, y):
        return tl.associative_scan((x, y), 0, then)[1]

    @triton.jit
    def peaks(x, y):
        return tl.associative_scan(x, 0, larger, reverse=True) + 10 * tl.reduce(x, 0, larger)

    x, y = tensor([1, 2, -1, 3, 1, 2, 0, 1], BF16), tensor([1, 1, 2, 1, 4, -1, 5, 1], BF16)
    same(mapped(recurrence, x, y), [1, 3, -1, -2, 2, 3, 5, 6])
    same(mapped(peaks, x), [33, 33, 33, 33, 32, 32, 31, 31])


def check_reductions_along_each_axis():
    @triton.jit
    def by_axes(x, y):
        rows = x.reshape(4, 8)
        found = tl.sum(rows, 0, keep_dims=True) + tl.argmax(rows, 1)[:, None] + rows.cumsum(1)
        return (found + tl.min(rows, keep_dims=True) + tl.max(rows, -1)[:, None]).reshape(32)

    x = (3 * normal(4, 8)).round()
    expected = x.sum(0) + x.argmax(1)[:, None] + x.cumsum(1) + x.min() + x.amax(1)[:, None]
    same(mapped(by_axes, x.flatten()), expected.flatten())


def check_atomic_adds_of_bf16_round_one_by_one():
    @triton.jit
    def count(Bins, Before):
        at = tl.arange(0, 16)
        before = tl.atomic_add(Bins + at % 2, tl.full([16], 1, tl.bfloat16), mask=at < 12)
        tl.store(Before + at, before, at < 12)

    bins, before = tensor([0, 254], BF16), tensor([0] * 12, BF16)
    count[(1,)](bins, before)
    same(bins, [6, 256])
    same(before.sort().values, [0, 1, 2, 3, 4, 5, 254, 255, 256, 256, 256, 256])

    @triton.jit
    def count_one(Bins):
        tl.atomic_add(Bins, tl.full([], 2, tl.bfloat16))

    count_one[(3,)](bins)
    same(bins, [12, 256])


def check_bf16_is_padded_with_nan():
    @triton.jit
    def padded(X, Out):
        block = tl.make_block_ptr(X, (2,), (1,), (0,), (4,), (0,))
        tl.store(Out + tl.arange(0, 4), tl.load(block, boundary_check=(0,), padding_option="nan"))

    if RELEASE < (3, 9):  # Which has no block pointers.
        padded[(1,)](tensor([1, 2], BF16), out := tensor([0] * 4))
        same(out, [1, 2, NAN, NAN])


def check_libdevice_however_it_is_imported():
    captured = libdevice.tanh

    @triton.jit
    def five_ways(x, y):
        by_module = libdevice.tanh(x) + nvidias.tanh(x) + tl.extra.libdevice.tanh(x)
        return by_module + renamed(x) + captured(x)

    x = normal(16, dtype=torch.float32)
    same(mapped(five_ways, x), 5 * x.tanh(), atol=1e-5)


def check_libdevices_values():
    x, special = tensor([0.25, 0.5, 0.75, 2.5]), torch.special
    expected = {
        "rsqrt": x.rsqrt(),
        "erf": x.erf(),
        "erfcinv": (1 - x).erfinv(),
        "normcdf": special.ndtr(x),
        "tgamma": x.lgamma().exp(),
        "fast_expf": x.exp(),
        "atanh": x.atanh(),
        "round": [0, 1, 1, 3],
        "llrint": [0, 0, 1, 2],
        "float2int_ru": [1, 1, 1, 3],
        "saturatef": [0.25, 0.5, 0.75, 1],
        "isinf": [0] * 4,
        "float_as_int": x.view(torch.int32),
    }
    for name, values in expected.items():
        same(mapped(calling(name), x), values, rtol=1e-5)
    same(mapped(calling("float2int_rz"), tensor([1e20, NAN]), dtype=torch.int32), [2**31 - 1, 0])
    for name, values in {"popc": [2, 32], "clz": [28, 0], "ffs": [3, 1]}.items():
        same(mapped(calling(name), tensor([12, -1], torch.int32)), values)


def calling(name):
    function, key = getattr(nvidias, name), tl.constexpr(name)

    def call(x, y):
        tl.static_assert(key != "")  # Triton's cache tells functions by source and constants.
        return function(x)

    return triton.jit(call)


def check_the_language_imported_by_name():
    @triton.jit
    def powers(x, y):
        for i in static_range(2):
            x = exp2(x) + (y, x)[i]
        return x

    same(mapped(powers, tensor([0, 1])), [3, 11], atol=1e-5)


def check_waiting_for_the_launch_before():
    @triton.jit
    def waiting(x, y):
        gdc_wait()
        return x

    if RELEASE > (3, 4):  # Whose compiler cannot call it either.
        same(mapped(waiting, tensor([0, 1])), [0, 1])


def check_scalar_arguments_are_typed_tensors():
    @triton.jit
    def scalars(X, Out, scale, flag, large, exact: tl.float64, pair):
        x = tl.load(X)
        tl.store(Out, x * scale)  # In f32, where a constant would leave it bf16.
        tl.store(Out + 1, scale.to(tl.bfloat16))
        tl.store(Out + 2, flag.to(tl.int32) + (not flag))
        tl.store(Out + 3, large * 2)
        tl.store(Out + 4, exact)
        tl.store(Out + 5, pair[0].to(tl.int32) + pair[1].to(tl.int64))

    out, tenth = tensor([0] * 6, torch.float64), tensor(0.1)
    scalars[(1,)](tensor([3], BF16), out, 0.1, True, 2**31, 0.1, (2.5, 4))
    same(out, tensor([3 * tenth, tenth.to(BF16), 1, 2**32, 0.1, 6], torch.float64))


def check_a_grid_function_gets_plain_arguments():
    out = tensor([0] * 5)

    def grid(meta):
        return [len(str(meta["n"] * 100))]

    apply[grid](tensor([7] * 5), out, out, 5, first, BLOCK=1)
    same(out, [7, 7, 7, 0, 0])


def check_loop_variables_and_unpacked_constants_are_tensors():
    @triton.jit
    def loops(x, y):
        total, step = 0.0, 2
        for i in range(1, 4):
            total += i.to(tl.float32)
        for j in tl.range(4, 0, step=-2, num_stages=2):
            total += j.to(tl.float32) * step.to(tl.float32)
        return x + total

    same(mapped(loops, tensor([0, 1])), [18, 19])


def check_pythons_operators_work_on_each_element():
    @triton.jit
    def logic(x, y):
        both, either, neither = x > 0 and y > 0, x > 0 or y > 0, not (x + y > 0)
        return both + 2 * either.to(tl.int32) + 4 * neither.to(tl.int32) + 10 * min(x, y)

    same(mapped(logic, tensor([0, 0, 1, 2]), tensor([0, 1, 0, 1])), [4, 2, 2, 13])


def check_constexprs_mix_with_tensors():
    @triton.jit
    def halved(x, y, BY: tl.constexpr = 3):
        twice: tl.constexpr = 2 * BY
        return (HALF * x).to(tl.int32) + BY.value + tl.sum(tl.arange(0, twice + 2))

    same(mapped(halved, tensor([3, 8])), [32, 35])


def check_a_comparison_of_floats_broadcasts_as_a_mask():
    @triton.jit
    def masked(x, y):
        return (tl.sum(x) > 0) & (y > 0)

    same(mapped(masked, tensor([1, 2]), tensor([0, 1])), [0, 1])


@tl.core._aggregate
class Offset:
    by: tl.tensor

    @getattr(triton, "constexpr_function", lambda function: function)
    def __init__(self, by):
        self.by = by

    @triton.jit
    def added_to(self, x):
        return x + self.by


def check_an_aggregate_has_its_methods():
    @triton.jit
    def shifted(x, y):
        return Offset(y).added_to(x)

    same(mapped(shifted, tensor([1, 2]), tensor([3, 5])), [4, 7])


def check_each_precision_of_a_dot_keeps_its_bits():
    @triton.jit
    def product(A, B, Out, precision: tl.constexpr):
        at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
        tl.store(Out + at, tl.dot(tl.load(A + at), tl.load(B + at), input_precision=precision))

    a, b, out = (normal(32, 32, dtype=torch.float32, seed=seed) for seed in range(3))
    errors = {"tf32": (1e-3, 1e-2), "tf32x3": (0, 5e-6), "ieee": (0, 5e-6)}
    errors |= {"bf16x3": (5e-6, 1e-4), "bf16x6": (0, 5e-6)} if RELEASE >= (3, 6) else {}
    for precision, (least, most) in errors.items():
        product[(1,)](a, b, out, precision)
        error = (out - a.double() @ b.double()).abs().mean()
        assert least <= error <= most, (precision, error)


@triton.jit(do_not_specialize=["shift"])
def scale_and_shift(X, Out, scale, shift, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(Out + at, tl.load(X + at) * scale + shift)


def check_a_host_function_sees_a_jit_function():
    kernel = triton.heuristics({"BLOCK": lambda _: 2})(scale_and_shift)
    while not isinstance(kernel, triton.runtime.JITFunction):
        kernel = kernel.fn
    assert [parameter.do_not_specialize for parameter in kernel.params] == [0, 0, 0, 1, 0]
    assert kernel.src.startswith("def scale_and_shift(")
    assert kernel.__globals__ is globals()
    assert kernel.cache_key != apply.cache_key


def check_a_compiled_kernel_is_launched_again_with_its_first_constants():
    x, out = tensor([1, 2, 3, 4]), tensor([0, 0, 0, 0])
    general = scale_and_shift[(1,)](x, out, 3, 1, 2)
    general[1, 1, 1](x, out, 5, 7, 4)
    same(out, [12, 17, 0, 0])
    with_a_scale_of_one = scale_and_shift.warmup(x, out, 1, 1, 4, grid=(1,))
    with_a_scale_of_one[1, 1, 1](x, out, 5, 7, 4)
    same(out, [8, 9, 10, 11])


def check_any_object_with_an_address_and_a_type_is_a_pointer():
    x, out = tensor([0, 0, 0, 0, 1, 2]), tensor([0, 0])
    tail = SimpleNamespace(data_ptr=lambda: x.data_ptr() + 16, dtype=x.dtype)
    scale_and_shift[(1,)](tail, out, 3, 1, 2)
    same(out, [4, 7])


def failure_of(check):
    try:
        check()
    except Exception:
        return traceback.format_exc()
    return None


if __name__ == "__main__":
    checks = {name: each for name, each in globals().items() if name.startswith("check_")}
    print(json.dumps({name: failure_of(check) for name, check in checks.items()}))
