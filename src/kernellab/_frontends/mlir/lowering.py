"""From a gpu.func and a binding contract to a SPIR-V module."""

import functools
import re
from dataclasses import replace

from kernellab._binaries.bindings import Slot
from kernellab._binaries.launch_log import CompileError
from kernellab._frontends.mlir import generic
from kernellab._frontends.mlir.generic import Operation, dictionary
from kernellab._frontends.mlir.source import (
    GENERIC,
    SLOT_ATTRIBUTE,
    Source,
    attributes_of_arguments,
    is_kernel,
)
from kernellab._frontends.mlir.tools import run_tool
from kernellab._model.binary import Extent

_PASSES = (
    "builtin.module(gpu.module(inline{default-pipeline=},canonicalize,fold-memref-alias-ops,"
    "lower-affine,canonicalize,symbol-dce,convert-math-to-spirv),convert-gpu-to-spirv,"
    "spirv.module(spirv-lower-abi-attrs,spirv-update-vce))"
)
# All that a kernel may use. The last pass cuts this down to what it does use.
_CAPABILITIES = (
    "Shader, Float16, Float64, Int8, Int16, Int64, StorageBuffer8BitAccess, "
    "StorageBuffer16BitAccess, GroupNonUniform, GroupNonUniformArithmetic, "
    "GroupNonUniformBallot, GroupNonUniformShuffle, GroupNonUniformShuffleRelative, "
    "GroupNonUniformClustered, AtomicFloat32AddEXT"
)
_EXTENSIONS = (
    "SPV_KHR_storage_buffer_storage_class, SPV_KHR_8bit_storage, SPV_KHR_16bit_storage, "
    "SPV_EXT_shader_atomic_float_add"
)
_TARGET = (
    f"#spirv.target_env<#spirv.vce<v1.3, [{_CAPABILITIES}], [{_EXTENSIONS}]>, "
    "#spirv.resource_limits<>>"
)
# MLIR's own mapping knows only the memory spaces that are numbers.
_STORAGE_CLASSES = {"global": "StorageBuffer", "workgroup": "Workgroup", "private": "Function"}

Shapes = tuple[tuple[int, ...] | None, ...]


def needs_shapes(source: Source) -> bool:
    """MLIR lowers no memref whose strides are unknown, and no question about its size."""
    is_ragged = any(None in (parameter.shape or ())[1:] for parameter in source.parameters)
    return is_ragged or any(op.name == "memref.dim" for op in source.module.walk())


@functools.lru_cache(maxsize=256)
def lower(
    source: Source, slots: tuple[Slot, ...], block: Extent, shapes: Shapes
) -> dict[str, bytes]:
    """Its stages. `slots` and `shapes` have an entry for each parameter; a shape fills its `?`."""
    body: list[Operation | str] = []
    for item in source.module.children:
        if item is source.function:
            body.append(_decorated(source, slots, block, shapes))
        elif item.name == "func.func" and item.attribute("sym_visibility") is None:
            private = item.head.replace("<{", '<{sym_visibility = "private", ', 1)
            body.append(replace(item, head=private))  # So that it goes once it is inlined.
        elif not is_kernel(item):
            body.append(item)
    attributes = {"gpu.container_module": "", "spirv.target_env": source.target or _TARGET}
    lines = ['"builtin.module"() ({', *replace(source.module, body=body).lines()]
    text = "\n".join([*lines, f"}}) {dictionary(attributes)} : () -> ()"])
    for space, storage in _STORAGE_CLASSES.items():
        text = text.replace(f"#gpu.address_space<{space}>", f"#spirv.storage_class<{storage}>")

    def run(tool: str, flags: list[str], text: str) -> bytes:
        return run_tool(tool, flags, text, source.path, source.text)

    printed = run("mlir-opt", [f"--pass-pipeline={_PASSES}", *GENERIC], text).decode()
    modules = [op for op in generic.parse(printed).walk() if op.name == "spirv.module"]
    if len(modules) != 1:
        raise CompileError(f"{source.path}: its lowering gave {len(modules)} spirv.modules, not 1.")
    dialect = "\n".join(modules[0].lines())
    code = run("mlir-translate", ["--no-implicit-module", "--serialize-spirv"], dialect)
    return {"mlir": dialect.encode(), "spv": code}


def _decorated(source: Source, slots: tuple[Slot, ...], block: Extent, shapes: Shapes) -> Operation:
    """The kernel, with the contract in its attributes."""
    function = source.function
    properties, others = function.dictionaries()
    listed = attributes_of_arguments(function)
    for parameter, attributes, slot in zip(source.parameters, listed, slots, strict=True):
        storage = f", {parameter.storage}" if parameter.shape is None else ""
        attributes[SLOT_ATTRIBUTE] = f"#{SLOT_ATTRIBUTE}<({slot.set}, {slot.binding}){storage}>"
    properties["arg_attrs"] = f"[{', '.join(map(dictionary, listed))}]"
    abi = generic.entries(others.get("spirv.entry_point_abi", "").partition("<")[2][:-1])
    abi["workgroup_size"] = str(list(block))
    others["spirv.entry_point_abi"] = f"#spirv.entry_point_abi<{dictionary(abi)[1:-1]}>"

    arguments, opening, types = function.arguments, [], []
    for index, (parameter, shape) in enumerate(zip(source.parameters, shapes, strict=True)):
        fixed = parameter.type
        if shape is not None and parameter.shape != shape:
            fixed = re.sub(r"<([\d?]+x)*", "<" + "".join(f"{n}x" for n in shape), fixed, count=1)
            value = arguments[index][0]
            opening.append(
                f'{value} = "memref.cast"(%fixed{index}) : ({fixed}) -> {parameter.type}'
            )
            arguments[index] = f"%fixed{index}", fixed
        types.append(fixed)
    properties["function_type"] = f"({', '.join(types)}) -> ()"
    # MLIR lowers workgroup memory that is allocated, but none that is attributed.
    shared = int((function.attribute("workgroup_attributions") or "0").split()[0])
    for value, located in arguments[len(types) :]:
        type_, _, place = located.partition(" loc(")
        name = "memref.alloc" if shared > 0 else "memref.alloca"
        sizes = "<{operandSegmentSizes = array<i32: 0, 0>}>"
        opening.append(f'{value} = "{name}"() {sizes} : () -> {type_} loc({place}')
        shared -= 1
    for attributes in (properties, others):
        for name in ("workgroup_attributions", "workgroup_attrib_attrs", "private_attrib_attrs"):
            attributes.pop(name, None)

    label = f"^bb0({', '.join(f'{value}: {type_}' for value, type_ in arguments[: len(types)])}):"
    return replace(
        function,
        head=f'"gpu.func"() <{dictionary(properties)}> ({{',
        body=[label, *opening, *_inlinable(function.body[bool(arguments) :])],
        tail=f"}}) {dictionary(others)} : () -> (){function.tail.rpartition(': () -> ()')[2]}",
    )


def _inlinable(body: list[Operation | str]) -> list[Operation | str]:
    """MLIR inlines no call that stands directly in a gpu.func, so the body moves into a region."""
    calls = any(isinstance(item, Operation) and item.name == "func.call" for item in body)
    if not calls or any(isinstance(item, str) for item in body):  # Those are further blocks.
        return body
    region = ['"scf.execute_region"() ({', *body[:-1], '"scf.yield"() : () -> ()', "}) : () -> ()"]
    return [*region, body[-1]]
