"""The calls of one run of a step: its functions, torch's functions in those, and their launches."""

import inspect
import itertools
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Literal

import torch
from torch.overrides import TorchFunctionMode, resolve_name
from torch.utils.weak import WeakIdKeyDictionary

from kernellab._libraries import torch as internals
from kernellab._model.trace import Kind
from kernellab._program.traffic import Access, Ledger
from kernellab._program.watching import Op, profiling, tensors_in, watching
from kernellab._runtimes.protocols import Timed, Timer

_map_tensors = internals.tree_map_only.get()
_LIBRARIES = {"torch", "triton", "kernellab", *sys.stdlib_module_names}
_SIZES = ("shape", "size", "numel", "nelement", "__len__", "stride")
_PROPERTIES = ("dtype", "device", "dim", "ndim", "layout", "requires_grad", "element_size")


@dataclass(eq=False)
class Value:
    """A tensor, as it was when it was first seen. `tensor` is kept only for problem files."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    requires_grad: bool
    access: Access
    number: int
    tensor: torch.Tensor | None


@dataclass(eq=False)
class Launch:
    """An operator or a kernel that did work."""

    number: int
    name: str
    kind: Kind
    timed: Timed
    reads: list[Access]
    writes: list[Access]
    flops: int
    matrix_dtype: torch.dtype | None
    uses_weights: bool
    operands: dict[str, Value]
    time_us: float = 0.0


@dataclass(eq=False)
class Node:
    """A call.

    Attributes:
        target: Its dotted name.
        arguments: Of a function, its tensors by name. A module's own tensors follow.
        numbers: Its float arguments, and its module's float attributes.
        call: Of one of torch's functions: that, and its arguments with Values for tensors.
        result: What it returned, likewise.
        sized: The tensors whose sizes it read.
        is_opaque: It did something that is no call of torch on tensors.
    """

    name: str
    kind: Literal["step", "function", "module", "optimizer", "torch", "autograd"]
    parent: "Node | None" = None
    target: str | None = None
    children: list["Node"] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)
    backward: list[Launch] = field(default_factory=list)
    arguments: dict[str, Value] = field(default_factory=dict)
    numbers: dict[str, float] = field(default_factory=dict)
    call: tuple[Any, Any, Any] | None = None
    result: Any = None
    sized: list[Value] = field(default_factory=list)
    autocast: torch.dtype | None = None
    is_opaque: bool = False

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


def values_in(tree: object) -> list[Value]:
    return [leaf for leaf in internals.tree_leaves(tree) if isinstance(leaf, Value)]


def function_name(func: Any) -> str:
    """As a program would write it."""
    if isinstance(func, internals.operator.get() | internals.operator_packet.get()):
        return f"torch.ops.{str(func).removesuffix('.default')}"
    name = resolve_name(func) or f"torch.{getattr(func, '__name__', func)}"
    return name.removesuffix(".__get__")


def _qualified_name(frame: FrameType) -> str:
    """Of the function that runs in it. In Python 3.10, code does not know its class."""
    code = frame.f_code
    if sys.version_info >= (3, 11):
        return code.co_qualname
    classes = [each for each in frame.f_globals.values() if isinstance(each, type)]
    classes += type(frame.f_locals.get("self")).__mro__
    for members in (frame.f_globals, *map(vars, classes)):
        found = inspect.unwrap(members.get(code.co_name, object))
        if getattr(found, "__code__", None) is code:
            return str(found.__qualname__)
    return f"<locals>.{code.co_name}"


class Recorder(TorchFunctionMode):
    """Times each launch by itself, where it stands. The Values in `keep` keep their tensors."""

    def __init__(self, timer: Timer, keep: Collection[int] = ()) -> None:
        super().__init__()
        self.root = self._node = Node("", "step")
        self.launches: list[Launch] = []
        self._keep, self._numbers = keep, itertools.count()
        self._timer, self._ledger = timer, Ledger()
        self._values: Any = WeakIdKeyDictionary()
        self._frames: list[FrameType] = []
        self._owners: dict[int, Node] = {}
        self._next_number = internals.next_sequence_number()

    @contextmanager
    def recording(self) -> Iterator[None]:
        with watching(self._launch), self, profiling(self._on_event):
            yield

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        with profiling(None):
            target, unclaimed = function_name(func), self._next_number
            node = self._enter(Node(target.rpartition(".")[2], "torch", target=target))
            node.call = func, self._described(args), self._described(kwargs or {})
            try:
                returned = func(*args, **(kwargs or {}))
            finally:
                self._leave()
            node.result = self._described(returned)
            if not node.launches and not values_in(node.result):
                self._drop(node, values_in(node.call))
                self._next_number = unclaimed
            node.is_opaque |= returned is not None and not values_in(node.result)
            return returned

    def _drop(self, node: Node, operands: list[Value]) -> None:
        """It only asked a question."""
        self._node.children.remove(node)
        self._node.sized += operands if node.name in _SIZES else ()
        is_harmless = node.name in (*_SIZES, *_PROPERTIES) or node.name.startswith("is_")
        self._node.is_opaque |= bool(operands) and not is_harmless

    def _on_event(self, frame: FrameType, event: str, returned: object) -> None:
        with internals.without_torch_function():
            if event == "return" and self._frames and frame is self._frames[-1]:
                self._frames.pop()
                self._node.result = self._described(returned)
                self._leave()
            elif event == "call" and (node := self._node_for(frame)):
                self._frames.append(frame)
                self._enter(node)

    def _node_for(self, frame: FrameType) -> Node | None:
        """Only a function that is given tensors, and that has a name to reach it by."""
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        is_library = module.partition(".")[0] in _LIBRARIES
        is_bundled = module.startswith("kernellab.kernels.")
        if is_library and not is_bundled and code.co_name != "step":
            return None
        if code.co_flags & inspect.CO_GENERATOR or code.co_name.startswith("<"):
            return None
        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        given = {each: frame.f_locals.get(each) for each in parameters}
        own = given.get("self")
        if isinstance(own, torch.optim.Optimizer) and code.co_name == "step":
            return Node(f"{type(own).__name__}.step", "optimizer")
        name = _qualified_name(frame)
        is_wrapper = "<locals>" in name and code.co_flags & inspect.CO_VARARGS
        if (is_library and not is_bundled) or is_wrapper or not tensors_in(given):
            return None
        node = Node(name.rpartition("<locals>.")[2], "function")
        node.target = None if "<locals>" in name else f"{module}.{name}"
        if isinstance(own, torch.nn.Module):
            node.kind = "module" if code.co_name == "forward" else "function"
            given |= dict(own.named_parameters(recurse=False)) | vars(own)
            given |= dict(own.named_buffers(recurse=False))
        for each, value in given.items():
            if type(value) is float:
                node.numbers[each] = value
            elif not each.startswith("_") or not isinstance(value, dict):
                node.arguments |= self._named(each, value)
        return node

    def _enter(self, node: Node) -> Node:
        """Autograd numbers its nodes in order, which tells whose backward pass each one is."""
        self._claim(node)
        node.parent, self._node = self._node, node
        node.parent.children.append(node)
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            node.autocast = torch.get_autocast_dtype(device)
        return node

    def _leave(self) -> None:
        self._claim(self._node)
        self._node = self._node.parent or self.root

    def _claim(self, node: Node) -> None:
        first, self._next_number = self._next_number, internals.next_sequence_number()
        self._owners |= dict.fromkeys(range(first, self._next_number), node)

    def _named(self, name: str, argument: object) -> dict[str, Value]:
        values = [self._value(tensor) for tensor in tensors_in(argument)]
        return {f"{name}_{at}" if len(values) > 1 else name: v for at, v in enumerate(values)}

    def _described(self, tree: object) -> Any:
        return _map_tensors(torch.Tensor, lambda t: self._value(t) if tensors_in(t) else ..., tree)

    def _value(self, tensor: torch.Tensor) -> Value:
        with internals.without_torch_function():
            if tensor not in self._values:
                self._values[tensor] = Value(
                    tensor.dtype,
                    tuple(tensor.shape),
                    tensor.stride(),
                    tensor.requires_grad,
                    self._ledger.access(tensor),
                    number := next(self._numbers),
                    tensor.detach() if number in self._keep else None,
                )
            value: Value = self._values[tensor]
        return value

    def _launch(self, op: Op, call: Callable[[], Any]) -> Any:
        with profiling(None):
            if not op.does_work:
                self._node.is_opaque |= op.allocates and "empty" in self._node.name
                self._ledger.note(op, made := call())
                return made
            results: list[Any] = []
            timed = self._timer.sample(call, results.append)
            is_named = op.kind == "kernel"
            operands = [self._named(*each) for each in op.arguments.items()] if is_named else []
            launch = Launch(
                len(self.launches),
                op.name,
                op.kind,
                timed,
                *self._ledger.work_of(op, results[0]),
                {name: value for each in operands for name, value in each.items()},
            )
            self._place(launch)
            return results.pop()

    def _place(self, launch: Launch) -> None:
        self.launches.append(launch)
        if not (running := internals.running_autograd_node()):
            self._node.launches.append(launch)
            self._node.is_opaque |= self._node.kind != "torch"
            return
        owner = self._owners.get(internals.sequence_number.of(running)())
        if not owner or torch.is_grad_enabled():  # A checkpoint runs its forward pass again.
            name = "recomputation" if owner else running.name().rpartition("::")[2]
            self.root.children.append(owner := Node(name, "autograd", self.root))
        owner.backward.append(launch)
