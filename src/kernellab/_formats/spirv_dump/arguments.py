"""Fitting a dump's arguments to the parameters that its module states."""

from kernellab._binaries.spirv.kernel import KernelInterface, Parameter
from kernellab._binaries.spirv.types import Number, pack_bfloat16, pack_number
from kernellab._formats.spirv_dump.description import FILE_NAME, Argument, Description
from kernellab._model.errors import UsageError, suggest

_SCALARS = {
    **{f"{sign}1": Number("bool", 32) for sign in "iu"},
    **{f"{sign}{bits}": Number("int", bits) for sign in "iu" for bits in (8, 16, 32, 64)},
    **{f"{f}{bits}": Number("float", bits) for f in ("fp", "f") for bits in (16, 32, 64)},
    "bf16": Number("float", 16),
}
# What Triton appends, depending on its year: global scratch, profile scratch, shared memory.
_MOST_HIDDEN = {"global": 2, "shared": 1}


def fit_arguments(
    description: Description, interface: KernelInterface, origin: str
) -> list[str | bytes | None]:
    """For each parameter a tensor's name, a number's bytes, or None if it is a hidden one."""
    listed = [a for a in description.argument_list if a.ctype != "constexpr"]
    hidden = [parameter.kind for parameter in interface.parameters[len(listed) :]]
    if len(listed) > len(interface.parameters) or any(
        hidden.count(kind) > _MOST_HIDDEN.get(kind, 0) for kind in hidden
    ):
        raise UsageError(
            f"{FILE_NAME} lists {len(listed)} arguments, and '{interface.name}' in {origin} has "
            f"{len(interface.parameters)} parameters. They must come from the same signature."
        )
    fitted = [
        _fit(argument, parameter, f"Argument {index} ('{argument.name}') of {FILE_NAME}", origin)
        for index, (argument, parameter) in enumerate(
            zip(listed, interface.parameters, strict=False)
        )
    ]
    return [*fitted, *[None] * len(hidden)]


def _fit(argument: Argument, parameter: Parameter, where: str, origin: str) -> str | bytes:
    def mismatch(given: str) -> UsageError:
        return UsageError(
            f"{where} is {given}, where {origin} takes {parameter}. "
            "They must come from the same signature."
        )

    if argument.type == "tensor":
        if parameter.kind != "global":
            raise mismatch("a tensor")
        return argument.name
    if (stated := _SCALARS.get(argument.ctype)) is None:
        hint = suggest(argument.ctype, _SCALARS)
        raise UsageError(f"{where} has the unknown ctype '{argument.ctype}'. {hint}")
    if argument.value is None:
        raise UsageError(f"{where} has no value. Give it one, or dump again.")
    if parameter.kind != "number" or (taken := parameter.number) is None:
        raise mismatch(f"of type {argument.ctype}")
    if argument.ctype == "bf16" and taken.bits == 16:  # Modules declare it as f16 or i16.
        return pack_bfloat16(argument.value, where)
    if stated.kind == "bool" and taken.kind != "float":
        return pack_number(bool(argument.value), taken, where)
    if stated != taken:
        raise mismatch(f"of type {argument.ctype}")
    return pack_number(argument.value, taken, where)
