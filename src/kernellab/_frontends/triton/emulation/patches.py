"""Puts the emulation into Triton's interpreter, for the life of the process."""

import dataclasses
import functools
import importlib
import inspect
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import numpy as np
import triton.language as tl

from kernellab._frontends.triton.emulation import (
    arithmetic,
    host_view,
    launching,
    libdevice,
    operators,
    reductions,
)
from kernellab._frontends.triton.emulation.rewriting import rewritten
from kernellab._frontends.triton.emulation.values import handle_of
from kernellab._frontends.triton.gaps import NotInterpretable, refuse
from kernellab._libraries import Name
from kernellab._libraries import triton as internals

Function = Callable[..., Any]

_NOT_EMULATED = ("dot_scaled", "map_elementwise")
# In assembly, and as the operations that replace it. Here, each launch ends before the next starts.
_ORDERS_LAUNCHES = ("griddepcontrol.", "create_grid_dependency_")


def install() -> None:
    """A UsageError if this release of Triton lacks one of the names."""
    replaced: dict[Name, Function] = {
        internals.interpreted_rewrite: launching.entry_point,
        internals.interpreted_call: lambda kernel, /, *a, **k: rewritten(kernel.fn)(*a, **k),
        internals.create_cast: arithmetic.cast,
        internals.create_conversion: arithmetic.convert,
        internals.create_unary: arithmetic.unary,
        internals.create_binary: arithmetic.binary,
        internals.create_minimum: arithmetic.minimum,
        internals.create_maximum: arithmetic.maximum,
        internals.create_clamp: arithmetic.clamp,
        internals.create_fma: arithmetic.fma,
        internals.create_dot: arithmetic.dot,
        internals.create_extern: libdevice.call,
        internals.create_assembly: _assembly,
    }
    wrapped: dict[Name, Function] = {
        internals.create_atomic: arithmetic.atomic,
        internals.create_descriptor_load: arithmetic.load_by_descriptor,
        internals.validate_descriptor: _validate_descriptor,
        internals.aggregate: _with_methods,
        internals.patch_language: lambda patch, fn: _patch_language(patch),
    }
    if internals.create_block_load.exists():  # Later releases make it an ordinary masked load.
        wrapped[internals.create_block_load] = arithmetic.load_block
    for name, function in replaced.items():
        name.patched(function).__enter__()
    for name, around in wrapped.items():
        name.wrapped(around).__enter__()
    host_view.install()
    builder = internals.interpreter_builder.get()
    type(builder).get_bf16 = arithmetic.bf16_constant
    type(builder).__getattr__ = _missing
    # Its checks for overflow cost most of the time of integer arithmetic, and assert nothing.
    builder.options = dataclasses.replace(
        builder.options,
        sanitize_overflow=False,
        **{internals.dot_precisions.name: internals.dot_precisions.get()},
    )


@functools.cache
def _patch_language(patch: Function) -> object:
    """Triton would do this anew at each launch and each call, which takes a millisecond."""
    for name in internals.FIRST_LAUNCH_IMPORTS:  # Gluon copies the language as it finds it.
        with suppress(ImportError):
            importlib.import_module(name)
    modules = tl, tl.core, tl.math
    before = [dict(vars(module)) for module in modules]
    patch(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    for owner in (tl, tl.core, tl.tensor):
        owner.reduce, owner.associative_scan = reductions.reduce, reductions.scan
    tl.range = tl.core.range = functools.partial(tl.range)  # To be told from `static_range`.
    for name in _NOT_EMULATED:
        for module in (tl, tl.core):
            setattr(module, name, lambda *_, name=name, **__: refuse(f"tl.{name}"))
    # Triton 3.6 calls int() on a one-element array, which numpy 2.4 refuses.
    tl.tensor.__index__ = lambda self: int(self.handle.data.item())
    for module, members in zip(modules, before, strict=True):
        changed = {name: old for name, old in members.items() if vars(module)[name] is not old}
        operators.replacements |= {id(old): vars(module)[name] for name, old in changed.items()}
    # The old functions must live on, or their ids could become another's.
    return SimpleNamespace(restore=lambda: None, before=before)


def _with_methods(aggregate: Function, given: type) -> Any:
    """Triton copies the methods that it would compile, but not those that it would interpret."""
    made = aggregate(given)
    for name, member in inspect.getmembers(given):
        if isinstance(member, internals.interpreted_function.get()) and name != "__init__":
            setattr(made, name, member)
    return made


def _missing(builder: Any, name: str) -> Callable[[], None]:
    if name.startswith("_"):
        raise AttributeError(name)
    if not name.startswith(_ORDERS_LAUNCHES):
        refuse(f"the operation {name.removeprefix('create_')}")
    return lambda: None


def _assembly(builder: Any, text: str, *_: object) -> object:
    if not text.startswith(_ORDERS_LAUNCHES):
        refuse("inline assembly")
    return SimpleNamespace(get_result=lambda _: handle_of(np.zeros(1), tl.int32))


def _validate_descriptor(validate: Callable[[Any], None], descriptor: Any) -> None:
    """Triton 3.4 and 3.5 take strides for bytes, though they count elements."""
    if internals.TRITON.release < (3, 6):
        itemsize = descriptor.base.dtype.element_ty.primitive_bitwidth // 8
        strides = [stride.data.item() for stride in descriptor.strides[:-1]]
        if any(s % 16 for s in strides) and not any(s * itemsize % 16 for s in strides):
            raise NotInterpretable(
                "Interpreting a descriptor whose strides are no multiples of 16 elements needs "
                "Triton 3.6 or later. Check it on a GPU, or at another size."
            )
    validate(descriptor)
