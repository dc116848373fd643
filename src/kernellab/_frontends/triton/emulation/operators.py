"""What Python's statements mean in a kernel. Rewritten kernels call these functions."""

import builtins
import functools
import importlib
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import triton.language as tl

from kernellab._frontends.triton.emulation.values import cast, handle_of, plain, to_tensor
from kernellab._frontends.triton.gaps import refuse
from kernellab._libraries import triton as internals

Function = Callable[..., Any]

replacements: dict[int, Function] = {}
"""By `id`, what the interpreter put in the place of each of the language's functions."""

_LIBDEVICE = "triton.language.extra.libdevice"
_NVIDIAS_LIBDEVICE = "triton.language.extra.cuda.libdevice"
_Kernel, _Value = internals.interpreted_function.get(), internals.base_value.get()
_is_builtin, _semantic = internals.is_builtin.get(), internals.interpreter_semantic.get()


class BlockAsCondition(ValueError):
    """The compiler refuses it too, except in a function that a reduction applies to scalars."""


def operand(value: Any) -> Any:
    return plain(value)


def assigned(value: Any, is_unpacked: bool = False) -> Any:
    """A variable holds a tensor, unless it is annotated as a constexpr."""
    value = plain(value)
    if is_unpacked and isinstance(value, tuple | list | tl.tuple):
        return [assigned(each) for each in value]
    return to_tensor(value) if isinstance(value, int | float) else value


def annotated(value: Any, annotation: Any) -> Any:
    return plain(value) if annotation is tl.constexpr else assigned(value)


def attribute(owner: Any, name: str) -> Any:
    """A constexpr argument is a bare value here, with no `.value`."""
    owner = owner if name == "value" else plain(owner)
    if name == "value" and not hasattr(owner, name) and not isinstance(owner, tl.tensor):
        return owner
    if not hasattr(owner, name):
        raise AttributeError(f"'{_title(owner)}' has no attribute '{name}'")
    found = getattr(owner, name)
    is_method = isinstance(found, _Kernel) and isinstance(owner, _Value)
    return partial(found, owner) if is_method else found


def _title(owner: object) -> str:
    return str(getattr(owner, "__name__", type(owner).__name__))


def function(given: Any) -> Any:
    """What the compiler calls, however the kernel came by the name."""
    given = plain(given)
    given = replacements.get(id(given), given)
    if given is builtins.min or given is builtins.max:
        return partial(_extreme, given)
    if getattr(given, "__module__", None) == _LIBDEVICE:  # Its functions are empty.
        real = getattr(importlib.import_module(_NVIDIAS_LIBDEVICE), given.__name__, None)
        given = real or refuse(f"libdevice.{given.__name__}, which NVIDIA's libdevice lacks")
    return partial(given, _semantic=_semantic) if _is_builtin(given) else given


def _extreme(builtin: Function, *values: Any, **options: Any) -> Any:
    if not any(isinstance(value, tl.tensor) for value in values):
        return builtin(*map(plain, values))
    of_two = tl.minimum if builtin is builtins.min else tl.maximum
    return functools.reduce(partial(of_two, **options), values)


def truth(condition: Any) -> bool:
    if not isinstance(condition, tl.tensor):
        return bool(condition)
    if condition.handle.data.size > 1:
        raise BlockAsCondition("A condition must be a scalar. For a block, use tl.where.")
    return bool(cast(condition, tl.int1).handle.data.item())


def conditional(condition: Any, then: Function, otherwise: Function) -> Any:
    chosen = then() if truth(condition) else otherwise()
    return assigned(chosen) if isinstance(condition, tl.tensor) else chosen


def negated(value: Any) -> Any:
    if isinstance(value, tl.tensor):
        return internals.logical_not(cast(value, tl.int1))
    return not value


def logical(is_or: bool, *operands: Function) -> Any:
    """`and` and `or` work on each element. Only a constexpr cuts them short."""
    tensors = []
    for evaluate in operands:
        if isinstance(value := evaluate(), tl.tensor):
            tensors.append(value)
        elif bool(value) == is_or:
            return value
    of_two = internals.logical_or if is_or else internals.logical_and
    return functools.reduce(of_two, tensors) if tensors else value


def loop(iterator: Any, *bounds: Any, **options: Any) -> Iterable[Any]:
    """The variable of `range` and `tl.range` is a tensor, of its bounds' widest type."""
    iterator = function(iterator)
    if iterator is not builtins.range and iterator is not tl.range:
        return iterator(*bounds, **options)  # type: ignore[no-any-return]
    given = [*bounds, *(options.get(name) for name in ("arg1", "arg2", "step"))]
    dtypes = [to_tensor(bound).dtype for bound in given if plain(bound) is not None]
    if not all(dtype.is_int() for dtype in dtypes):
        raise TypeError(f"A loop's bounds must be integers, not {', '.join(map(str, dtypes))}.")
    dtype = functools.reduce(internals.promote_integers, dtypes, tl.int32)
    indices = iterator(*map(plain, bounds), **options)
    return (tl.tensor(handle_of(np.array([index]), dtype), dtype) for index in indices)
