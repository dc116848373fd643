"""What an OpenCL kernel in a module asks of its host."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from kernellab._binaries.spirv.module import Decoration, Module, Op, text_of
from kernellab._binaries.spirv.types import OTHER, Number, types_of
from kernellab._model.errors import UsageError

KERNEL_MODEL = 6
_LOCAL_SIZE, _SUBGROUP_SIZE, _MAX_WORKGROUP_SIZE = 17, 35, 5893
_WORKGROUP = 4
_IMPORT = 1
_NEVER_WRITTEN = {(6,), (7,)}  # The attributes NoWrite and NoReadWrite.


class Parameter(NamedTuple):
    kind: Literal["global", "shared", "number", "other"]
    number: Number | None
    may_be_written: bool

    def __str__(self) -> str:
        nouns = {"global": "a tensor", "shared": "shared memory", "other": "a struct or an image"}
        return nouns.get(self.kind) or f"a number of type {self.number}"


@dataclass(frozen=True)
class KernelInterface:
    """`threads` is the size of the work-group that it was compiled for, where it says so."""

    name: str
    parameters: tuple[Parameter, ...]
    threads: int | None
    subgroup_size: int | None


def kernel_interface(module: Module, name: str | None) -> KernelInterface:
    entry = module.entry_point(name)
    if entry.model != KERNEL_MODEL:
        raise UsageError(
            f"{module.origin} holds a shader, not an OpenCL kernel. "
            "A Vulkan module is named as an implementation: kernellab bench PROBLEM FILE.spv."
        )
    types, body = types_of(module), module.functions[entry.function]
    # LLVM's translator wraps the kernel in an entry point that only passes its parameters on.
    ids = [operands[1] for op, operands in body if op == Op.FUNCTION_PARAMETER]
    calls = [operands for op, operands in body if op == Op.FUNCTION_CALL]
    if len(body) == len(ids) + 3 and calls and list(calls[0][3:]) == ids:
        inner = module.functions[calls[0][2]]
        if sum(op == Op.FUNCTION_PARAMETER for op, _ in inner) == len(ids):
            body = inner
    parameters = []
    for type_id, id_, *_ in (operands for op, operands in body if op == Op.FUNCTION_PARAMETER):
        type_ = types.get(type_id, OTHER)
        attributes = set(module.decorations(id_, Decoration.FUNC_PARAM_ATTR))
        if type_.kind == "pointer":
            is_shared, is_written = type_.storage == _WORKGROUP, not attributes & _NEVER_WRITTEN
            parameters.append(Parameter("shared" if is_shared else "global", None, is_written))
        else:
            is_number = type_.kind == "number"
            parameters.append(Parameter("number" if is_number else "other", type_.number, False))
    modes = module.modes(entry)
    size = modes.get(_LOCAL_SIZE) or modes.get(_MAX_WORKGROUP_SIZE) or [None]
    subgroup = modes.get(_SUBGROUP_SIZE) or [None]
    return KernelInterface(entry.name, tuple(parameters), size[0], subgroup[0])


def imported_functions(module: Module) -> list[str]:
    """The symbols that the driver must supply."""
    return [
        text_of(values[:-1])
        for function in module.functions
        for values in module.decorations(function, Decoration.LINKAGE_ATTRIBUTES)
        if values[-1:] == (_IMPORT,)
    ]
