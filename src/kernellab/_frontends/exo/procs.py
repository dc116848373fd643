"""What exocc's output says of each proc: its C signature, its Exo types and its asserts."""

import re
from typing import Literal

from msgspec import Struct

from kernellab._model.errors import UsageError
from kernellab._model.formula import Formula

_DECLARATION = re.compile(r"^void (\w+)\( *void \*ctxt,?([^()]*)\);", re.MULTILINE)
_INTEGERS = {"int_fast32_t": "size", "bool": "bool"}
_ELEMENTS = {
    **dict.fromkeys(("_Float16", "__half", "exo_f16"), "f16"),
    **dict.fromkeys(("__nv_bfloat16", "exo_bf16"), "bf16"),
    "float": "f32",
    "double": "f64",
    "int8_t": "i8",
    "uint8_t": "u8",
    "int32_t": "i32",
}


class Parameter(Struct, frozen=True):
    """
    Attributes:
        kind: A tensor is a pointer, and a window a struct of a pointer and its strides.
        dtype: The lab's name for the type of a tensor's or a window's elements.
        shape: Its axes, as formulas over the proc's sizes.
    """

    name: str
    kind: Literal["size", "bool", "tensor", "window", "unknown"]
    declaration: str
    dtype: str | None = None
    is_const: bool = False
    shape: tuple[str, ...] | None = None
    memory: str = ""

    @property
    def is_data(self) -> bool:
        return self.kind in ("tensor", "window")


class Proc(Struct, frozen=True):
    """`asserts` are those that speak only of its sizes, as formulas."""

    name: str
    parameters: tuple[Parameter, ...]
    asserts: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.name}({', '.join(p.declaration for p in self.parameters)})"


def read_procs(header: str, code: str) -> dict[str, Proc]:
    procs = {}
    for name, listed in _DECLARATION.findall(header):
        comment = re.search(rf"^// {name}\(\n((?://  .*\n)*)", header, re.MULTILINE)
        types = dict(re.findall(r"// +(\w+) *: (.*?),?$", comment[1] if comment else "", re.M))
        parameters = tuple(_parameter(t.strip(), types) for t in listed.split(",") if t.strip())
        sizes = {p.name for p in parameters if p.kind in ("size", "bool")}
        procs[name] = Proc(name, parameters, _asserts(name, code, sizes))
    return procs


def _parameter(declaration: str, types: dict[str, str]) -> Parameter:
    *words, name = re.findall(r"\w+", declaration) or [""]
    c_type = next((word for word in words if word not in ("const", "struct")), "")
    exo_type, _, memory = types.get(name, "").partition("@")
    axes = re.search(r"\w\]?\[(.*)\]", exo_type)
    shape = tuple(a.strip().replace("/", "//") for a in axes[1].split(",")) if axes else ()
    known = shape if exo_type else None
    if window := re.fullmatch(r"exo_win_[0-9]+([a-z]+[0-9]+)(c?)\w*", c_type):
        dtype = window[1].replace("ui", "u")
        return Parameter(name, "window", declaration, dtype, bool(window[2]), known, memory.strip())
    if "*" in declaration and c_type in _ELEMENTS:
        dtype, is_const = _ELEMENTS[c_type], "const" in words
        return Parameter(name, "tensor", declaration, dtype, is_const, known, memory.strip())
    if "*" not in declaration and c_type in _INTEGERS:
        return Parameter(name, "bool" if c_type == "bool" else "size", declaration)
    return Parameter(name, "unknown", declaration)


def _asserts(name: str, code: str, sizes: set[str]) -> tuple[str, ...]:
    """The C compiler takes them on trust, so a call that breaks one is undefined."""
    opening = rf"^void {name}\([^()]*\) *\{{\n((?: *(?:EXO_ASSUME\(|//).*\n)*)"
    found, formulas = re.search(opening, code, re.MULTILINE), []
    for text in re.findall(r"^ *EXO_ASSUME\((.*)\);", found[1] if found else "", re.MULTILINE):
        text = text.replace("&&", "and").replace("||", "or").replace("/", "//")
        text = text.replace("true", "True") if re.search(r"\btrue\b", text) else text
        text = re.sub(r"exo_floor_div\(([^(),]*), ([^(),]*)\)", r"((\1) // (\2))", text)
        try:
            if set(Formula(text).names) <= sizes:
                formulas.append(text)
        except UsageError:
            continue
    return tuple(formulas)
