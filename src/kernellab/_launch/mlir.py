"""Launches the gpu.func of a .mlir file on Vulkan."""

import functools
import math
from collections.abc import Mapping
from typing import Any

from kernellab._binaries.bindings import POLICIES, Contract, Limits, make_contract, require_distinct
from kernellab._binaries.dispatch import Dispatch, identity
from kernellab._binaries.spirv.module import Module, parse_module
from kernellab._binaries.spirv.shader import ShaderInterface, shader_interface
from kernellab._binaries.spirv.types import pack_number
from kernellab._frontends.mlir.host import HostLaunch
from kernellab._frontends.mlir.lowering import lower, needs_shapes
from kernellab._frontends.mlir.source import SLOT_ATTRIBUTE, Parameter, Source, read_source
from kernellab._launch.formulas import is_tensor
from kernellab._launch.kernel import Kernel
from kernellab._launch.shaders import as_stored, deal, device_limits, submit, tensors_of
from kernellab._model.binary import Extent, Launch
from kernellab._model.dtypes import DTYPES
from kernellab._model.errors import Unsupported, UsageError, suggest

# MLIR's integers have no sign, and it keeps an i1 in a byte.
_ELEMENTS = {"u8": "i8", "bool": "i8", "i1": "i8", "index": "i32"}
_TYPE_NAMES = {f"torch.{dtype.torch_name}": name for name, dtype in DTYPES.items()}


def launch(kernel: Kernel, values: Mapping[str, Any]) -> None:
    if kernel._constants or kernel._launch(values).shared_bytes:
        raise UsageError(f"{kernel.path} takes neither constants nor shared_bytes. Leave them out.")
    source = read_source(kernel.path, kernel.name)
    given, sizes = _call(kernel, source, values)
    contract = _contract(kernel, source, device_limits())
    pairs = list(zip(source.parameters, given, strict=True))
    for parameter, value in pairs:
        if is_tensor(value) != (parameter.shape is not None):
            raise UsageError(
                f"%{parameter.name} in {source.path} is a {parameter.type}, and is given a "
                f"{'tensor' if is_tensor(value) else 'number'}. Correct --args."
            )
    names = {id(tensor): name for name, tensor in tensors_of(values).items()}
    labels = {p.name: names.get(id(value), p.name) for p, value in pairs if is_tensor(value)}
    stored = {p.name: as_stored(labels[p.name], v) for p, v in pairs if is_tensor(v)}
    require_distinct(
        contract, {p.name: identity(v) if is_tensor(v) else (p.type, v) for p, v in pairs}
    )
    # A tensor that one parameter takes as it is, others may view as another type.
    taken = {identity(v) for p, v in pairs if is_tensor(v) and _has_type(p, v)}
    shapes = tuple(
        _shape(p, labels[p.name], stored[p.name], identity(v) in taken) if is_tensor(v) else None
        for p, v in pairs
    )
    fixed = shapes if needs_shapes(source) else (None,) * len(shapes)
    if any(shape and 0 in shape for shape in fixed):
        raise Unsupported(f"MLIR cannot lower {source.path} for a tensor with an empty axis.")
    stages = lower(source, tuple(contract.values()), sizes.block, fixed)
    module, interface = _read(stages["spv"], str(source.path), source.name)
    if interface.push or not interface.slots.keys() <= set(contract.values()):
        raise Unsupported(
            f"{source.path} lowers to push constants, or to buffers that are no parameter's. "
            "Keep scalars in StorageBuffer or Uniform."
        )

    contents: dict[str, Any] = {name: tensor.view(-1) for name, tensor in stored.items()}
    for parameter, value in (pair for pair in pairs if pair[0].shape is None):
        # The binary says how wide it is: that of an index depends on the target.
        found = interface.slots.get(contract[parameter.name])
        number, where = found and found[0].type.number, f"%{parameter.name} in {source.path}"
        contents[parameter.name] = pack_number(value, number, where) if number else bytes(4)
    dispatch = Dispatch(module, interface, sizes, contract, contents, labels, b"", {})
    submit(dispatch, "mlir", dict(stages))


@functools.lru_cache(maxsize=256)
def _read(code: bytes, origin: str, name: str) -> tuple[Module, ShaderInterface]:
    module = parse_module(code, origin)
    return module, shader_interface(module, name)


def _contract(kernel: Kernel, source: Source, limits: Limits) -> Contract:
    """The user's bindings come first, then the file's attributes, then the default."""
    names = [parameter.name for parameter in source.parameters]
    stated = {parameter.name: parameter.slot for parameter in source.parameters if parameter.slot}
    if kernel._bindings is not None:
        return make_contract(names, kernel._bindings, limits)
    for name in (name for name in names if stated and name not in stated):
        raise UsageError(
            f"%{name} in {source.path} has no slot, though %{next(iter(stated))} has. "
            f"Give {SLOT_ATTRIBUTE} to every parameter or to none."
        )
    return make_contract(names, stated or POLICIES["sequential"], limits)


def _call(kernel: Kernel, source: Source, values: Mapping[str, Any]) -> tuple[list[Any], Launch]:
    """Whatever the user has not said is taken from the file's gpu.launch_func."""
    tensors, said = tensors_of(values), kernel._arguments(values)
    given = None if said is None else [value for _, value in said]
    if given is not None and len(given) != len(source.parameters):
        raise UsageError(
            f"'{source.name}' in {source.path} takes "
            f"({', '.join(p.name for p in source.parameters)}), and args has {len(given)} items."
        )
    sizes, what = kernel._launch(values), f"'{source.name}' in {source.path}"
    grid: Extent | None = sizes.grid if kernel._grid else None
    block: Extent | None = sizes.block if kernel._block else None
    if source.launches and not (given is not None and grid and (block or source.block)):
        host = HostLaunch(source)
        known = {name: value for name, value in values.items() if name not in tensors}
        if given is None:
            buffers = host.buffers()
            dealt = deal(list(tensors), [[name] for name in buffers.values()], what)
            known |= {value: tensors[name] for value, name in zip(buffers, dealt, strict=True)}
            given = host.arguments(known)
        known |= {r: v for r, v in zip(host.operand_roots(), given, strict=True) if is_tensor(v)}
        grid, block = grid or host.extent("grid", known), block or host.extent("block", known)
    if block and source.block and block != source.block:
        raise UsageError(
            f"{what} is written for groups of {source.block}, and is launched with {block}. "
            "Make them agree."
        )
    block = block or source.block
    if not grid or not block:
        example = "--block 64" if grid else '--grid "cdiv(n, 64)"' + " --block 64" * (not block)
        raise UsageError(f"{source.path} has no gpu.launch_func. Give the launch: {example}.")
    if not all(block):
        raise UsageError(f"{what} is launched with no threads: {block}.")
    return _by_name(source, values, what) if given is None else given, Launch(grid, block)


def _by_name(source: Source, values: Mapping[str, Any], what: str) -> list[Any]:
    memrefs = [[parameter.name] for parameter in source.parameters if parameter.shape is not None]
    tensors = tensors_of(values)
    dealt = iter(deal(list(tensors), memrefs, what))
    numbers = [name for name in values if name not in tensors]
    for parameter in (p for p in source.parameters if p.shape is None and p.name not in numbers):
        raise UsageError(
            f"Nothing has the name of %{parameter.name} in {source.path}. "
            f"{suggest(parameter.name, numbers)} Or say what it is passed with --args."
        )
    return [values[p.name if p.shape is None else next(dealt)] for p in source.parameters]


def _element(name: str) -> str:
    name = name.removeprefix("s").replace("ui", "i")
    return _ELEMENTS.get(name, name)


def _has_type(parameter: Parameter, tensor: Any) -> bool:
    return _element(parameter.element) == _element(_TYPE_NAMES.get(str(tensor.dtype), ""))


def _shape(parameter: Parameter, label: str, tensor: Any, is_taken: bool) -> tuple[int, ...]:
    """The memref's shape for this tensor. One of a single axis takes any tensor of its size."""
    assert parameter.shape is not None
    type_name, element = _TYPE_NAMES.get(str(tensor.dtype)), DTYPES.get(_element(parameter.element))
    sizes = list(tensor.shape) if len(parameter.shape) > 1 else [math.prod(tensor.shape)]
    each = parameter.lanes * (element.itemsize if element else 1)
    last, rest = divmod(sizes[-1] * tensor.itemsize, each) if sizes else (0, 1)
    shape, wanted = (*sizes[:-1], last), parameter.shape or (1,)
    fits = len(shape) == len(wanted) and all(
        w in (None, n) for n, w in zip(shape, wanted, strict=False)
    )
    if rest or not fits or not is_taken:
        raise Unsupported(
            f"%{parameter.name} is a {parameter.type}, and '{label}' is "
            f"{type_name}[{','.join(map(str, tensor.shape))}]. "
            "Choose a case that it is written for."
        )
    return shape if parameter.shape else ()
