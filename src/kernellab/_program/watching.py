"""Shows a listener each operator and each Triton launch that the calling thread runs."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from kernellab._libraries import torch as internals
from kernellab._libraries import triton
from kernellab._model.trace import Kind

_tree_leaves = internals.tree_leaves.get()
_NO_WORK = (internals.unsafe_view.name, "set_", "resize_", "record_stream", "is_same_size")


@dataclass(frozen=True)
class Op:
    """`arguments` are by name. `written` are those that its schema says it updates."""

    name: str
    kind: Kind
    arguments: dict[str, Any]
    written: list[torch.Tensor]
    func: Any = None
    args: tuple[Any, ...] = ()

    @property
    def tensors(self) -> list[torch.Tensor]:
        return tensors_in(self.arguments)

    @property
    def allocates(self) -> bool:
        return self.kind == "operator" and "empty" in self.name.split("_")

    @property
    def does_work(self) -> bool:
        return not (self.allocates or self.name in _NO_WORK or (self.func and self.func.is_view))


Listener = Callable[[Op, Callable[[], Any]], Any]
"""It makes the call, and returns the result. It is not shown what happens meanwhile."""


def tensors_in(value: object) -> list[torch.Tensor]:
    """Those with a storage of their own."""
    plain = (torch.Tensor, torch.nn.Parameter)
    return [t for t in _tree_leaves(value) if type(t) in plain and t.layout == torch.strided]


@contextmanager
def uncompiled() -> Iterator[None]:
    """torch.compile would trace the lab's own hooks."""
    if not internals.dynamo_reset.is_loaded:
        yield
        return
    with torch.compiler.set_stance("force_eager"):
        yield


class profiling:
    """Shows a listener each call of Python's. No generator, whose own frames would be shown."""

    def __init__(self, listener: Callable[..., None] | None) -> None:
        self._listener = listener

    def __enter__(self) -> None:
        self._earlier = sys.getprofile()
        sys.setprofile(self._listener)

    def __exit__(self, *_: object) -> None:
        sys.setprofile(self._earlier)


@contextmanager
def watching(listener: Listener) -> Iterator[None]:
    """The backward pass runs on this thread too."""
    mode = _Operators(listener)
    with ExitStack() as stack:
        for launcher in (triton.jit_run, triton.interpreted_launch):
            if launcher.is_loaded:
                stack.enter_context(launcher.wrapped(mode.launch))
        with uncompiled(), torch.autograd.set_multithreading_enabled(False), mode:
            yield


class _Operators(internals.dispatch_mode()):  # type: ignore[misc]
    def __init__(self, listener: Listener) -> None:
        super().__init__()
        self._listener, self._is_inside = listener, False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        call = partial(func, *args, **(kwargs := kwargs or {}))
        if self._is_inside or func.namespace in ("prim", "profiler"):
            return call()
        if torch.is_inference_mode_enabled():  # Then `linear` and its like arrive whole.
            with self:
                if (made := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return made
        formal = internals.operator_schema.of(func).arguments
        named = dict(zip((each.name for each in formal), args, strict=False)) | kwargs
        written = [named.get(a.name) for a in formal if a.alias_info and a.alias_info.is_write]
        kind: Kind = "operator" if func.namespace == "aten" else "custom operator"
        if kind == "custom operator":
            # Its first call imports dynamo, which on torch 2.8 needs torch functions switched on.
            internals.dynamo_reset.get()
        op = Op(func.overloadpacket.__name__, kind, named, tensors_in(written), func, args)
        return self._show(op, call)

    def launch(self, run: Callable[..., Any], kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        call = partial(run, kernel, *args, **kwargs)
        if self._is_inside or kwargs.get("warmup"):
            return call()
        named = dict(zip(inspect.signature(kernel.fn).parameters, args, strict=False)) | kwargs
        # A TMA descriptor, or a tensor that is viewed as another type, holds its tensor.
        named = {n: v if torch.is_tensor(v) else getattr(v, "base", v) for n, v in named.items()}
        with internals.without_torch_function():
            return self._show(Op(kernel.fn.__name__, "kernel", named, []), call)

    def _show(self, op: Op, call: Callable[[], Any]) -> Any:
        self._is_inside = True
        try:
            with internals.without_torch_function():
                return self._listener(op, call)
        finally:
            self._is_inside = False
