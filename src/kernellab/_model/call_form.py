"""How a problem's functions are called, where a flat signature cannot say it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Slot:
    """Stands for the signature's input of that name. `expanded` is the shape to broadcast it to.

    There, -1 keeps an axis as it is.
    """

    name: str
    expanded: tuple[int, ...] | None = None


@dataclass(frozen=True)
class CallForm:
    """
    Attributes:
        args, kwargs: The arguments, nested as the functions take them, with Slots and constants.
        module: The reference, if it is an `nn.Module`.
        weights: The input that stands for each of its parameters.
        buffers: The same for each buffer that it updates, and each of `counters` that is judged.
        layouts: The shape and strides of each input that is not contiguous.
        one_signed: The floating-point inputs whose domain keeps to the example's sign.
        varied: The module's running statistics that are constant, and that the lab varies.
        counters: Its Python numbers and flags that a call changes, and that the lab puts back.
        unjudged: The state that a call changes, and that cannot be an input.
    """

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    module: Callable[..., Any] | None = None
    weights: Mapping[str, str] = field(default_factory=dict)
    buffers: Mapping[str, str] = field(default_factory=dict)
    layouts: Mapping[str, tuple[tuple[int, ...], tuple[int, ...]]] = field(default_factory=dict)
    one_signed: tuple[str, ...] = ()
    varied: tuple[str, ...] = ()
    counters: tuple[str, ...] = ()
    unjudged: tuple[str, ...] = ()

    @property
    def state(self) -> list[str]:
        """The inputs that come from the module."""
        return [*self.weights.values(), *self.buffers.values()]

    @property
    def is_flat(self) -> bool:
        """Whether the signature lists just the arguments, in order."""
        in_order = all(isinstance(each, Slot) and not each.expanded for each in self.args)
        return in_order and not self.kwargs and self.module is None
