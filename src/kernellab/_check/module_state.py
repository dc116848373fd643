"""Tells a module's state from its caches, by calling it several times in a row.

A cache, such as a table that is built on first use, changes no result, and the same call leaves it
the same. State, such as a KV cache or a position, does one or the other.
"""

from collections.abc import Collection, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import torch

from kernellab._check.encodings import as_held, is_real, through_held
from kernellab._check.module_attributes import is_dense, is_same
from kernellab._check.nested_calls import NestedCall, flat_results
from kernellab._check.op_counter import OpCounter
from kernellab._check.settings import keeping_random_state
from kernellab._model.call_form import CallForm

_ATOMIC_SUMS = 1e-4
"""How far, by the norm, the order of a sum may move a result."""


@dataclass(frozen=True)
class _Left:
    """By one call. `changes` has those of the calls before it too."""

    results: list[Any]
    buffers: dict[str, torch.Tensor]
    changes: dict[str, Any]


class UnjudgedState:
    """Finds it in each call of a check, since other inputs than the example's may bring it out."""

    def __init__(self) -> None:
        self._known: dict[frozenset[str], list[str]] = {}

    def updated(self, nested: NestedCall, values: Mapping[str, Any]) -> list[str]:
        """By the latest call of `nested`, which was on these `values`."""
        if not nested.watch or nested.form.unjudged:
            return list(nested.form.unjudged)
        if not (changes := nested.watch.changes()):
            return []
        if updates := nested.watch.updates():
            return list(updates)
        if (key := frozenset(changes)) not in self._known:
            self._known[key] = state_among(changes, nested.form, values)
        return self._known[key]


def state_among(changes: Mapping[str, Any], form: CallForm, values: Mapping[str, Any]) -> list[str]:
    """Of the `changes` that a call on these `values` makes, those that are no cache."""
    if not changes:
        return []
    is_on_cpu = all(value.is_cpu for value in values.values() if torch.is_tensor(value))
    if not is_on_cpu and any(type(now) is int for now in changes.values()):
        # It may be a position, and on a GPU an index out of bounds would end the process.
        with suppress(Exception):  # The case is large, or the reference needs a GPU.
            return _Row(form, values, is_moved=True).state_among(changes)
        if not any(map(torch.is_tensor, changes.values())):
            return list(changes)
    try:
        return _Row(form, values, is_moved=False).state_among(changes)
    except torch.OutOfMemoryError:
        raise
    except Exception:  # Then nothing shows that they are harmless.
        return list(changes)


class _Row:
    """Calls of a module on given values, and on half of them. `is_moved` runs them on the CPU."""

    def __init__(self, form: CallForm, values: Mapping[str, Any], is_moved: bool) -> None:
        self._form, self._is_moved = form, is_moved
        self._nested = NestedCall(form, is_watched=True)
        self._values = {
            name: value.cpu() if is_moved and torch.is_tensor(value) else value
            for name, value in values.items()
        }
        self._halves = self._values | {
            name: value / 2
            for name, value in self._values.items()
            if torch.is_tensor(value) and is_real(value.dtype) and value.itemsize > 1
            if name not in form.state
        }

    def state_among(self, names: Collection[str]) -> list[str]:
        whole = self._call(self._values, {})
        steps = [(self._values, whole)] * 2
        # What is kept of the inputs, such as their maximum, shows only on other inputs.
        with suppress(Exception):
            steps += [(self._halves, self._call(self._halves, {})), (self._values, whole)]
        found = self._differing(steps, names, carries=False)
        # A cache may lie in a buffer that is judged, with its length or a flag beside it.
        if found and whole.buffers and not self._differing(steps, names, carries=True):
            return []
        return found

    def _differing(
        self, steps: list[tuple[dict[str, Any], _Left]], names: Collection[str], carries: bool
    ) -> list[str]:
        """What shows that the calls in a row do not each leave what they leave alone."""
        assert self._nested.watch
        left = _Left([], {}, {})
        with self._nested.watch.in_a_row():
            for at, (values, alone) in enumerate(steps):
                try:
                    left = self._call(values | (left.buffers if carries else {}), left.changes)
                except torch.OutOfMemoryError:
                    raise
                except Exception:  # Its cache is full.
                    return list(names)
                # After other inputs, a cache may have more entries.
                keys = alone.changes | (left.changes if at < 2 else {})
                if other := [k for k in keys if not _is_close(*_both(k, left, alone))]:
                    return other
                if not _is_close(left.results, alone.results):
                    return list(names)
        return []

    def _call(self, values: Mapping[str, Any], earlier: dict[str, Any]) -> _Left:
        form, watch = self._form, self._nested.watch
        assert form.module
        assert watch
        tensors = {name: value for name, value in values.items() if torch.is_tensor(value)}
        copies = {name: through_held(tensor, torch.clone) for name, tensor in tensors.items()}
        with (
            keeping_random_state(next(iter(tensors.values())).device),
            torch.no_grad(),
            OpCounter(is_cpu_fallback=True) if self._is_moved else nullcontext(),
        ):
            outputs = flat_results(self._nested(form.module, {**values, **copies})())
        buffers = {s: copies[s] for s in form.buffers.values() if copies[s].is_floating_point()}
        judged = [
            t
            for name, t in copies.items()
            if name in form.buffers.values() or name not in form.state
        ]
        return _Left([*outputs, *judged], buffers, earlier | watch.changes())


def _both(name: str, one: _Left, other: _Left) -> tuple[object, object]:
    return one.changes.get(name), other.changes.get(name)


def _is_close(a: Any, b: Any) -> bool:
    if isinstance(a, list):
        return len(a) == len(b) and all(map(_is_close, a, b))
    if not (torch.is_tensor(a) and torch.is_tensor(b)):
        return is_same(a, b)
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a is b or not is_dense(a.detach()):
        return True
    a, b = as_held(a.detach()), as_held(b.detach().to(a.device))
    if not a.is_floating_point():
        return torch.equal(a, b)
    share = max(_ATOMIC_SUMS, torch.finfo(a.dtype).eps / 2)
    a, b = a.float(), b.float()
    if not torch.equal(a.isfinite(), b.isfinite()):
        return False
    a, b = a.nan_to_num(0, 0, 0), b.nan_to_num(0, 0, 0)
    return torch.equal(a, b) or bool((a - b).norm() <= share * b.norm() < torch.inf)
