"""Launches a compute shader in a .spv file on Vulkan. The module states the slots; the host's
side is fitted to them."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernellab._binaries.bindings import Contract, Limits, Slot, make_contract, require_distinct
from kernellab._binaries.dispatch import Dispatch, identity
from kernellab._binaries.spirv.module import Module, read_module
from kernellab._binaries.spirv.shader import (
    Field,
    ShaderInterface,
    Variable,
    fields_of,
    shader_interface,
)
from kernellab._binaries.spirv.types import Type, pack_number
from kernellab._launch.formulas import is_tensor
from kernellab._launch.kernel import Kernel
from kernellab._launch.shaders import as_stored, deal, device_limits, submit, tensors_of
from kernellab._model.binary import Launch
from kernellab._model.errors import Unsupported, UsageError, suggest

_MAX_BLOCK_BYTES = 64 << 10


def launch(kernel: Kernel, values: Mapping[str, Any]) -> None:
    module, interface = _read(kernel.path, kernel.name, kernel.path.stat().st_mtime_ns)
    said = kernel._arguments(values)
    tensors = (
        list(tensors_of(values).items()) if said is None else [a for a in said if is_tensor(a[1])]
    )
    contract, labels = _contract(kernel, interface, [name for name, _ in tensors], device_limits())
    contents = {
        name: as_stored(label, dict(tensors)[label]).view(-1) for name, label in labels.items()
    }
    require_distinct(contract, {name: identity(tensor) for name, tensor in contents.items()})
    for name, slot in contract.items():
        _require_fit(labels[name], contents[name], slot, interface.slots[slot])

    # What is left takes numbers: blocks of them at slots, and last the push constants.
    blocks = {
        slot: found[0].type
        for slot, found in interface.slots.items()
        if slot not in contract.values()
    }
    push = [interface.push] if interface.push else []
    numbers = None if said is None else [value for _, value in said if not is_tensor(value)]
    packed = _packed(kernel.path, [*blocks.values(), *push], numbers, values)
    for slot, content in zip(blocks, packed, strict=False):
        name = f"the numbers at {slot}"
        contract[name], contents[name] = slot, content
    constants, sizes = _specialised(kernel, interface, values)
    pushed = packed[-1] if push else b""
    dispatch = Dispatch(module, interface, sizes, contract, contents, labels, pushed, constants)
    submit(dispatch, "spirv", {"spv": kernel.path.read_bytes()})


@functools.lru_cache(maxsize=64)
def _read(path: Path, name: str | None, changed_ns: int) -> tuple[Module, ShaderInterface]:
    module = read_module(path)
    return module, shader_interface(module, name)


def _contract(
    kernel: Kernel, interface: ShaderInterface, tensors: list[str], limits: Limits
) -> tuple[Contract, dict[str, str]]:
    """The slots of the tensors, and which tensor each name in the contract stands for."""
    slots = interface.slots
    arrays = [slot for slot, found in slots.items() if not fields_of(found[0].type)]
    if kernel._bindings is None:
        takers = list(slots) if len(tensors) >= len(slots) else arrays
        names = [[*(name for v in slots[slot] for name in v.names), str(slot)] for slot in takers]
        dealt = deal(tensors, names, str(kernel.path), in_order=kernel._args is not None)
        unique = [n if dealt.index(n) == i else f"{n}#{i}" for i, n in enumerate(dealt)]
        return dict(zip(unique, takers, strict=True)), dict(zip(unique, dealt, strict=True))
    contract = make_contract(list(dict.fromkeys(tensors)), kernel._bindings, limits)
    for name, slot in contract.items():
        if slot not in slots:
            raise UsageError(
                f"'{name}' is put at {slot}, where {kernel.path} has no buffer. "
                f"It has: {', '.join(map(str, slots))}."
            )
    if len(set(contract.values())) == len(contract):  # Otherwise the clash is the better clue.
        for slot in (slot for slot in arrays if slot not in contract.values()):
            name = next(iter(slots[slot][0].names), "a buffer")
            raise UsageError(f"{kernel.path} has '{name}' at {slot}, and nothing is put there.")
    return contract, {name: name for name in contract}


def _require_fit(name: str, tensor: Any, slot: Slot, variables: list[Variable]) -> None:
    """One of a slot's variables must be of the tensor's type. Integers may pack any."""
    types = [variable.type for variable in variables]
    if not any(
        t.nbytes <= tensor.nbytes if t.is_open else t.nbytes == tensor.nbytes for t in types
    ):
        raise Unsupported(
            f"The buffer at {slot} has {'at least ' * types[0].is_open}{types[0].nbytes:,} bytes, "
            f"and '{name}' has {tensor.nbytes:,}. Choose a case that it is written for."
        )
    is_ieee = tensor.is_floating_point() and "bfloat" not in str(tensor.dtype)
    own = ("float", 8 * tensor.itemsize) if is_ieee else None
    if all(t.number and t.number.kind == "float" and t.number != own for t in types):
        raise Unsupported(
            f"The buffer at {slot} holds {types[0].number}, and '{name}' is {tensor.dtype}. "
            "Choose a type that it is written for."
        )


def _packed(
    path: Path, blocks: list[Type], numbers: list[Any] | None, values: Mapping[str, Any]
) -> list[bytes]:
    """`numbers` go to the fields in order. Without them, each takes the value of its name."""
    listed = [fields_of(block) for block in blocks]
    if None in listed or any(block.nbytes > _MAX_BLOCK_BYTES for block in blocks):
        raise Unsupported(f"{path} has constants that are not a few numbers or vectors.")
    fields: list[Field] = [field for found in listed for field in found or ()]
    known = [name for name, value in values.items() if not is_tensor(value)]
    if numbers is None:
        for field in (field for field in fields if field.name not in known):
            raise UsageError(
                f"{path} takes a number '{field.name or f'at byte {field.offset}'}', and nothing "
                f"has that name. {suggest(field.name, known)} Or say what it is passed with --args."
            )
        numbers = [values[field.name] for field in fields]
    if len(numbers) != len(fields):
        names = ", ".join(field.name or str(field.number) for field in fields)
        raise UsageError(
            f"{path} takes {len(fields)} numbers ({names}), and args has {len(numbers)}."
        )
    packed, remaining = [], iter(numbers)
    for block, found in zip(blocks, listed, strict=True):
        content = bytearray(-(-block.nbytes // 4) * 4)
        for name, offset, number in found or ():
            piece = pack_number(next(remaining), number, f"'{name}' in {path}")
            content[offset : offset + len(piece)] = piece
        packed.append(bytes(content))
    return packed


def _specialised(
    kernel: Kernel, interface: ShaderInterface, values: Mapping[str, Any]
) -> tuple[dict[int, bytes], Launch]:
    """A constant takes what the user gives it, or else the value of its name, or its default."""
    stated, sizes = interface.constants, kernel._launch(values)
    if not kernel._grid or sizes.shared_bytes:
        raise UsageError(f'{kernel.path} needs --grid, such as "cdiv(n, 64)", and no shared_bytes.')
    ids = {key: id_ for id_, constant in stated.items() for key in (constant.name, str(id_)) if key}
    chosen = {
        id_: values[c.name]
        for id_, c in stated.items()
        if c.name in values.keys() - tensors_of(values)
    }
    for key, term in kernel._constants.items():
        if key not in ids:
            raise UsageError(f"{kernel.path} has no constant '{key}'. {suggest(key, ids)}")
        chosen[ids[key]] = term(values)
    if kernel._block:
        for side, size in zip(interface.sides, sizes.block, strict=True):
            if side.constant is not None:
                chosen.setdefault(side.constant, size)
    constants = {
        id_: pack_number(value, stated[id_].number, f"Constant {id_} in {kernel.path}")
        for id_, value in sorted(chosen.items())
        if id_ in stated
    }
    x, y, z = (
        int(chosen.get(-1 if s.constant is None else s.constant, s.size)) for s in interface.sides
    )
    if min(x, y, z) < 1 or (kernel._block and (x, y, z) != sizes.block):
        asked = f", and is launched with {sizes.block}" if kernel._block else ""
        raise UsageError(f"{kernel.path} has groups of {x, y, z} threads{asked}. Correct --block.")
    return constants, Launch(sizes.grid, (x, y, z))
