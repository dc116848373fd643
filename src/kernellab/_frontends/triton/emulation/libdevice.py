"""libdevice's functions, computed in f64 and rounded to their type.

Triton's own wrappers check the types, and name the symbol. The `fast_` ones are exact here.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from kernellab._frontends.triton.emulation.floats import Array
from kernellab._frontends.triton.emulation.values import Handle, handle_of
from kernellab._frontends.triton.gaps import refuse

Function = Callable[..., Array]


def _special(name: str) -> Function:
    function = getattr(torch.special, name)
    return lambda x: function(torch.from_numpy(x)).numpy()


def _on_bits(function: Callable[[int, int], int]) -> Function:
    """`function` takes one element as an unsigned number, and its width."""

    def apply(x: Array) -> Array:
        results = [function(int(each), 8 * x.itemsize) for each in x.view(f"u{x.itemsize}").flat]
        return np.array(results, np.uint64).reshape(x.shape)

    return apply


def _round(x: Array) -> Array:
    """Halves go away from zero."""
    whole = np.trunc(x)
    return np.asarray(whole + np.copysign(np.abs(x - whole) >= 0.5, x))


def _gamma(x: Array) -> Array:
    sign = np.where(x < 0, np.sign(np.sin(math.pi * np.fmod(x, 2))), np.copysign(1, x))
    is_pole = (x < 0) & (x == np.floor(x))
    return np.where(is_pole, np.nan, sign * np.exp(_special("gammaln")(x)))


def _norm(*parts: Array) -> Array:
    return np.asarray(np.hypot.reduce(parts))


_TO_INTEGER = {"rn": np.rint, "rz": np.trunc, "rd": np.floor, "ru": np.ceil}
_SAME_IN_NUMPY = """abs fabs floor ceil trunc rint sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin
    cos tan sinh cosh tanh hypot fmod copysign ldexp isnan isinf signbit"""
_FUNCTIONS: dict[str, Function] = {
    **{name: getattr(np, name) for name in _SAME_IN_NUMPY.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sinh", "cosh", "tanh")},
    **{name: _special(name) for name in ("erf", "erfc", "erfcx", "erfinv")},
    **{f"cyl_bessel_{name}": _special(name) for name in ("i0", "i1")},
    **dict.fromkeys(("fadd_rn", "dadd_rn"), np.add),
    **dict.fromkeys(("fsub_rn", "dsub_rn"), np.subtract),
    **dict.fromkeys(("fmul_rn", "dmul_rn"), np.multiply),
    **dict.fromkeys(("fdiv_rn", "ddiv_rn", "fdivide"), np.divide),
    **dict.fromkeys(("frcp_rn", "drcp_rn"), np.reciprocal),
    **dict.fromkeys(("fsqrt_rn", "dsqrt_rn"), np.sqrt),
    **dict.fromkeys(("rsqrt", "frsqrt_rn"), lambda x: 1 / np.sqrt(x)),
    **dict.fromkeys(("fma", "fma_rn", "fmaf_rn"), lambda x, y, z: x * y + z),
    **dict.fromkeys(("pow", "powi"), np.power),
    **dict.fromkeys(("nearbyint", "llrint"), np.rint),
    **dict.fromkeys(("round", "llround"), _round),
    **dict.fromkeys(("finite", "isfinited"), np.isfinite),
    **dict.fromkeys(("norm3d", "norm4d"), _norm),
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), lambda *parts: 1 / _norm(*parts)),
    **{
        f"{source}2{target}_{mode}": to_integer
        for source in ("float", "double")
        for target in ("int", "uint", "ll", "ull")
        for mode, to_integer in _TO_INTEGER.items()
    },
    **{
        f"{source}2{target}_rn": np.positive
        for source in ("int", "uint", "ll", "ull", "double")
        for target in ("float", "double")
    },
    "llabs": np.abs,
    "isnand": np.isnan,
    "isinfd": np.isinf,
    "signbitd": np.signbit,
    "scalbn": np.ldexp,
    "exp10": lambda x: 10.0**x,
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "sinpi": lambda x: np.sin(math.pi * np.fmod(x, 2)),
    "cospi": lambda x: np.cos(math.pi * np.fmod(x, 2)),
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
    "fdim": lambda x, y: np.where(x <= y, 0, x - y),
    "erfcinv": lambda x: -_special("ndtri")(x / 2) / math.sqrt(2),
    "normcdf": lambda x: _special("erfc")(-x / math.sqrt(2)) / 2,
    "normcdfinv": _special("ndtri"),
    "lgamma": _special("gammaln"),
    "tgamma": _gamma,
}
_BIT_COUNTS: dict[str, Callable[[int, int], int]] = {
    "clz": lambda x, width: width - x.bit_length(),
    "popc": lambda x, width: x.bit_count(),
    "ffs": lambda x, width: (x & -x).bit_length(),
    "brev": lambda x, width: int(f"{x:0{width}b}"[::-1], 2),
}
_IN_OWN_TYPE: dict[str, Function] = {
    **{name + width: _on_bits(f) for name, f in _BIT_COUNTS.items() for width in ("", "ll")},
    "nextafter": np.nextafter,
    "float_as_int": lambda x: x.view(np.int32),
    "float_as_uint": lambda x: x.view(np.uint32),
    "double_as_longlong": lambda x: x.view(np.int64),
    "longlong_as_double": lambda x: x.view(np.float64),
    **dict.fromkeys(("int_as_float", "uint_as_float"), lambda x: x.view(np.float32)),
}


def call(
    builder: Any, library: str, path: str, symbol: str, given: list[Handle], dtype: Any, *_: object
) -> Handle:
    """The symbol of a function on f32 ends in one more f, as in C."""
    name = symbol.removeprefix("__nv_").removeprefix("fast_")
    name = name if name in _FUNCTIONS or name in _IN_OWN_TYPE else name.removesuffix("f")
    arrays = [handle.data for handle in given]
    if name in _IN_OWN_TYPE:
        return handle_of(_IN_OWN_TYPE[name](*arrays), dtype)
    function = _FUNCTIONS.get(name) or refuse(f"the external function {symbol}")
    wide = (x.astype(np.float64) if x.dtype.kind == "f" else x for x in arrays)
    return handle_of(_saturated(function(*wide), dtype.scalar), dtype)


def _saturated(numbers: Array, dtype: Any) -> Array:
    """A GPU converts NaN to the integer 0, and what is out of range to the nearest end."""
    if numbers.dtype.kind != "f" or not dtype.is_int():
        return numbers
    low, high = dtype.get_int_min_value(), dtype.get_int_max_value()
    # As an f64, the largest 64-bit integer rounds up and out of range.
    return np.clip(np.nan_to_num(numbers).astype(np.longdouble), low, high)
