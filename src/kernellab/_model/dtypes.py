"""The element types of a signature."""

from dataclasses import dataclass
from typing import Literal

from kernellab._model.errors import UsageError, suggest


@dataclass(frozen=True)
class DType:
    name: str
    torch_name: str
    itemsize: int
    significand_bits: int = 0

    @property
    def is_float(self) -> bool:
        return self.significand_bits > 0

    @property
    def rounding(self) -> float:
        """The largest relative error of one rounding to this type."""
        return 2.0**-self.significand_bits


DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("f64", "float64", 8, 53),
        DType("f32", "float32", 4, 24),
        DType("f16", "float16", 2, 11),
        DType("bf16", "bfloat16", 2, 8),
        DType("f8e4m3", "float8_e4m3fn", 1, 4),
        DType("f8e5m2", "float8_e5m2", 1, 3),
        DType("f8e4m3fnuz", "float8_e4m3fnuz", 1, 4),
        DType("f8e5m2fnuz", "float8_e5m2fnuz", 1, 3),
        DType("i64", "int64", 8),
        DType("i32", "int32", 4),
        DType("i16", "int16", 2),
        DType("i8", "int8", 1),
        DType("u8", "uint8", 1),
        DType("bool", "bool", 1),
    )
}


@dataclass(frozen=True)
class Encoding:
    """A type that torch has few operations for. Only users' code sees it: the lab holds the same
    bytes in a plain type, and a complex number as a pair along one more axis."""

    name: str
    torch_name: str
    held_as: DType
    kind: Literal["unsigned", "complex", "exponent", "packed"]


ENCODINGS = {
    encoding.name: encoding
    for encoding in (
        Encoding("u16", "uint16", DTYPES["i16"], "unsigned"),
        Encoding("u32", "uint32", DTYPES["i32"], "unsigned"),
        Encoding("u64", "uint64", DTYPES["i64"], "unsigned"),
        Encoding("c64", "complex64", DTYPES["f32"], "complex"),
        Encoding("c128", "complex128", DTYPES["f64"], "complex"),
        Encoding("e8m0", "float8_e8m0fnu", DTYPES["u8"], "exponent"),
        Encoding("f4x2", "float4_e2m1fn_x2", DTYPES["u8"], "packed"),
        Encoding("i4x2", "uint8", DTYPES["u8"], "packed"),
        Encoding("i4x8", "int32", DTYPES["i32"], "packed"),
    )
}

TF32 = "tf32"
"""As a case's type: f32 tensors, on which TF32's precision is meant."""

_BY_TORCH_NAME = {dtype.torch_name: dtype for dtype in DTYPES.values()}
_SPELLINGS = {
    **{encoding.torch_name: name for name, encoding in ENCODINGS.items()},
    **{name: dtype.name for name, dtype in _BY_TORCH_NAME.items()},
    "fp64": "f64",
    "fp32": "f32",
    "fp16": "f16",
    "half": "f16",
    "double": "f64",
    "f8e4m3fn": "f8e4m3",
    "e4m3": "f8e4m3",
    "e5m2": "f8e5m2",
    "fp8e4m3": "f8e4m3",
    "fp8e5m2": "f8e5m2",
    "f8e8m0": "e8m0",
    "ue8m0": "e8m0",
    "fp4x2": "f4x2",
    "float4_e2m1": "f4x2",
}


def lab_dtype(torch_type: object) -> DType | None:
    """For a `torch.dtype` or its name. None unless the lab holds that type as it is."""
    return _BY_TORCH_NAME.get(str(torch_type).removeprefix("torch."))


def encoding_of(torch_type: object) -> Encoding | None:
    """For a `torch.dtype` or its name."""
    return ENCODINGS.get(_SPELLINGS.get(str(torch_type).removeprefix("torch."), ""))


def plain_dtype(name: str, user: str) -> DType:
    """For a `user` of --dtype that takes no encoded type."""
    if name in ENCODINGS:
        raise UsageError(f"{user} cannot take the type {name}. {suggest(name, DTYPES)}")
    return DTYPES["f32" if name == TF32 else name]


def shown_dtype(dtype: object) -> str:
    """The lab's name for one of torch's types, or torch's own if the lab has none."""
    known = lab_dtype(dtype) or encoding_of(dtype)
    return known.name if known else str(dtype).removeprefix("torch.")


def dtype_name(spelling: object) -> str:
    """The lab's name for a type, given that name, torch's name or a `torch.dtype`."""
    word = str(spelling).strip().lower().removeprefix("torch.")
    word = _SPELLINGS.get(word, word)
    if word in ("fp4", "f4", "int4", "i4", "u4", "uint4"):
        packed = "f4x2" if word[0] == "f" else "i4x2"
        raise UsageError(f"{word} comes in pairs, and its axes count bytes: {packed}[m,k//2].")
    if word not in (known := [*DTYPES, *ENCODINGS, TF32]):
        raise UsageError(f"Unknown type '{spelling}'. {suggest(word, known)}")
    return word
