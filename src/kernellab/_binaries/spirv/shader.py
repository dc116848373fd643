"""What a Vulkan compute shader in a module asks of its host."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from kernellab._binaries.bindings import Slot
from kernellab._binaries.spirv.module import Decoration, EntryPoint, Instruction, Module, Op
from kernellab._binaries.spirv.types import OTHER, Number, Type, types_of
from kernellab._model.errors import Unsupported, UsageError

_COMPUTE_MODEL = 5
_LOCAL_SIZE, _LOCAL_SIZE_ID = 17, 38
_WORKGROUP_SIZE = 25
_UNIFORM_CONSTANT, _UNIFORM, _WORKGROUP, _PUSH_CONSTANT, _STORAGE_BUFFER = 0, 2, 4, 9, 12
_SPEC_CONSTANTS = (Op.SPEC_CONSTANT, Op.SPEC_CONSTANT_TRUE, Op.SPEC_CONSTANT_FALSE)
_MOST_LANES = 4


class Field(NamedTuple):
    """One number in a block."""

    name: str
    offset: int
    number: Number


class Variable(NamedTuple):
    """A buffer. `names` are those of the variable, its block and its only member, if given."""

    id: int
    names: tuple[str, ...]
    type: Type
    is_uniform: bool


class Constant(NamedTuple):
    name: str
    number: Number


class Side(NamedTuple):
    """A work-group's size along one axis, and the specialisation constant that can change it."""

    size: int
    constant: int | None = None


@dataclass(frozen=True)
class ShaderInterface:
    """
    Attributes:
        slots: In ascending order. The variables at one slot see the same memory.
        reads_lengths: Whether it asks how long its buffers are.
    """

    name: str
    slots: dict[Slot, list[Variable]]
    push: Type | None
    constants: dict[int, Constant]
    sides: tuple[Side, ...]
    shared_bytes: int
    reads_lengths: bool


def fields_of(block: Type) -> list[Field] | None:
    """None unless it holds only numbers and vectors. A vector's lanes are `name.x` and so on."""
    fields = []
    for name, offset, type_ in block.members:
        if type_.kind not in ("number", "vector") or not type_.number or type_.number.bits < 8:
            return None
        step = type_.number.bits // 8
        lanes = "xyzw"[: min(type_.nbytes // step, _MOST_LANES)]
        names = [name] if type_.kind == "number" else [f"{name}.{lane}" for lane in lanes]
        fields += [Field(n, offset + index * step, type_.number) for index, n in enumerate(names)]
    return fields or None


def shader_interface(module: Module, name: str | None) -> ShaderInterface:
    entry = module.entry_point(name)
    if entry.model != _COMPUTE_MODEL:
        raise UsageError(
            f"'{entry.name}' in {module.origin} is no Vulkan compute shader. If Triton made it, "
            "put it in a dump's place: kernellab replay DIR FILE.spv."
        )
    types, used = types_of(module), _ids_used(module, entry)
    slots: dict[Slot, list[Variable]] = {}
    push, shared_bytes = None, 0
    for pointer, id_, storage, *_ in module.each(Op.VARIABLE):
        if used is not None and id_ not in used:
            continue
        type_ = types.get(pointer, OTHER).pointee or OTHER
        if storage == _WORKGROUP:
            shared_bytes += type_.nbytes
        elif storage == _PUSH_CONSTANT:
            push = type_
        elif storage in (_UNIFORM_CONSTANT, _UNIFORM, _STORAGE_BUFFER):
            slot, variable = _variable(module, id_, type_, storage)
            slots.setdefault(slot, []).append(variable)
    constants = {}
    for type_id, id_, *_ in module.each(*_SPEC_CONSTANTS):
        spec_id, number = module.number(id_, Decoration.SPEC_ID), types.get(type_id, OTHER).number
        if spec_id is not None and number:
            constants[spec_id] = Constant(module.names.get(id_, ""), number)
    return ShaderInterface(
        entry.name,
        dict(sorted(slots.items())),
        push,
        constants,
        _sides(module, entry),
        shared_bytes,
        reads_lengths=any(module.each(Op.ARRAY_LENGTH)),
    )


def _variable(module: Module, id_: int, type_: Type, storage: int) -> tuple[Slot, Variable]:
    only_member = type_.members[0].name if len(type_.members) == 1 else ""
    names = tuple(filter(None, (module.names.get(id_), module.names.get(type_.id), only_member)))
    label = f"'{names[0] if names else f'%{id_}'}' in {module.origin}"
    if storage == _UNIFORM_CONSTANT or type_.kind != "struct":
        raise Unsupported(f"{label} is an image, a sampler or an array of buffers, not a buffer.")
    set_, binding = (module.number(id_, d) for d in (Decoration.DESCRIPTOR_SET, Decoration.BINDING))
    if set_ is None or binding is None:
        raise UsageError(f"{label} has no set or no binding. Give it both, and compile it again.")
    # Before SPIR-V 1.3, a storage buffer was a uniform with this decoration.
    is_uniform = storage == _UNIFORM and not module.decorations(type_.id, Decoration.BUFFER_BLOCK)
    return Slot(set_, binding), Variable(id_, names, type_, is_uniform)


def _ids_used(module: Module, entry: EntryPoint) -> set[int] | None:
    """Tells one kernel's variables from another's. It may take a literal for an id."""
    if len(module.entry_points) == 1:
        return None
    used: set[int] = set()
    reached, waiting = {entry.function}, [entry.function]
    while waiting:
        for op, operands in module.functions[waiting.pop()]:
            used.update(operands)
            if op == Op.FUNCTION_CALL and operands[2] not in reached:
                reached.add(operands[2])
                waiting.append(operands[2])
    return used


def _sides(module: Module, entry: EntryPoint) -> tuple[Side, ...]:
    modes = module.modes(entry)
    ids = modes.get(_LOCAL_SIZE_ID)
    for _, id_, *parts in module.each(Op.CONSTANT_COMPOSITE, Op.SPEC_CONSTANT_COMPOSITE):
        if module.number(id_, Decoration.BUILT_IN) == _WORKGROUP_SIZE:  # It overrides the modes.
            ids = tuple(parts)
    sizes = {operands[1]: operands[2] for operands in module.each(Op.CONSTANT, Op.SPEC_CONSTANT)}
    if ids is None:
        sides = tuple(map(Side, modes.get(_LOCAL_SIZE, ())))
    else:
        sides = tuple(
            Side(sizes[i], module.number(i, Decoration.SPEC_ID)) for i in ids if i in sizes
        )
    if len(sides) != 3:
        raise UsageError(
            f"{module.origin} does not state its work-group's size as three constants."
        )
    return sides


def with_aliasing(module: Module, variables: set[int]) -> Module:
    """Without this decoration, a compiler may assume that two variables never overlap."""
    marks = [
        Instruction(Op.DECORATE, (id_, Decoration.ALIASED))
        for id_ in sorted(variables)
        if not module.decorations(id_, Decoration.ALIASED)
    ]
    if not marks:
        return module
    at = next(index for index, (op, _) in enumerate(module.instructions) if op == Op.DECORATE)
    before, after = module.instructions[:at], module.instructions[at:]
    return replace(module, instructions=(*before, *marks, *after))
