"""bf16 and fp8, which numpy lacks. The interpreter holds them as their bits."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernellab._frontends.triton.gaps import refuse

Array = NDArray[Any]


@dataclass(frozen=True)
class Format:
    """
    Attributes:
        least_exponent: That of the smallest normal number.
        largest: The largest finite number.
    """

    mantissa_bits: int
    least_exponent: int
    largest: float
    has_infinity: bool = True


_FP8 = {"fp8e4nv": Format(3, -6, 448.0, has_infinity=False), "fp8e5": Format(2, -14, 57_344.0)}
_FORMATS = {
    "fp32": Format(23, -126, float(np.finfo(np.float32).max)),
    "fp16": Format(10, -14, 65_504.0),
    "bf16": Format(7, -126, 255 * 2.0**120),
    **_FP8,
}
_BF16_NAN, _FP8_NAN, _FP8_SIGN = 0x7FFF, 0x7F, 0x80


def is_bits(name: str) -> bool:
    """Whether the interpreter holds the type of this name, in Triton's words, as its bits."""
    return name.startswith(("bf16", "fp8"))


def decode(data: Array, name: str) -> Array:
    """Numbers that numpy can compute with: bf16 and fp8 become f32, which is exact."""
    if name == "bf16":
        return (data.astype(np.uint32) << 16).view(np.float32)
    return _fp8_values(name)[data] if is_bits(name) else data


def encode(values: Array, name: str) -> Array:
    """The bits of the nearest bf16 or fp8, with ties to even.

    bf16 overflows to infinity. fp8 saturates, infinity too, as PTX's `cvt.rn.satfinite` does.
    """
    if name != "bf16":
        table, format_ = _fp8_values(name), _FP8[name]
        nearest = np.minimum(np.abs(_rounded(values, format_, np.rint)), format_.largest)
        codes = np.searchsorted(table[:_FP8_SIGN], nearest) + _FP8_SIGN * np.signbit(values)
        return np.where(np.isnan(values), _FP8_NAN, codes).astype(np.uint8)
    if values.dtype != np.float32:  # By way of f32 it would be rounded twice.
        values = _rounded(values, _FORMATS[name], np.rint).astype(np.float32)
    bits = values.view(np.uint32)
    upper = (bits + (0x7FFF + ((bits >> 16) & 1))) >> 16
    return np.where(np.isnan(values), _BF16_NAN, upper).astype(np.uint16)


def toward_zero(values: Array, name: str) -> Array:
    """Numbers that the type holds exactly. Nothing finite becomes infinite."""
    format_ = _FORMATS.get(name) or refuse(f"the type {name}")
    cut = np.clip(_rounded(values, format_, np.trunc), -format_.largest, format_.largest)
    return np.where(np.isfinite(values), cut, values)


def _rounded(values: Array, format_: Format, to_integer: np.ufunc) -> Array:
    wide = values.astype(np.float64)
    exponent = np.maximum(np.frexp(wide)[1] - 1, format_.least_exponent)
    last_place = exponent - format_.mantissa_bits
    return np.asarray(np.ldexp(to_integer(np.ldexp(wide, -last_place)), last_place))


@functools.cache
def _fp8_values(name: str) -> Array:
    """The number for each byte."""
    format_ = _FP8.get(name) or refuse(f"the type {name}")
    one = 1 << format_.mantissa_bits
    exponent, mantissa = np.divmod(np.arange(_FP8_SIGN), one)
    scale = np.maximum(exponent - 1, 0) + format_.least_exponent
    values = np.ldexp((exponent > 0) + mantissa / one, scale)
    beyond = np.flatnonzero(values > format_.largest)
    values[beyond] = np.nan
    if format_.has_infinity:
        values[beyond[0]] = np.inf
    return np.concatenate([values, -values]).astype(np.float32)
