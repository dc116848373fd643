"""What a call asks of torch: which operations, and how much work."""

import math
from types import MethodType
from typing import Any

import torch

from kernellab._libraries.torch import COPIES, dispatch_mode, dynamo_reset
from kernellab._model.errors import Unsupported

_CPU_NUMEL = 2**24
_CPU_FLOPS = 1e10
_HALF_SLOWNESS = 64
_FACTORIES = ("empty", "zeros", "ones", "full", "rand", "randn", "randint")
_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm")
_PREPARATIONS = {
    *(f"{name}_like" for name in _FACTORIES),
    *(f"new_{name}" for name in (*_FACTORIES, "empty_strided")),
    *(*_FACTORIES, "empty_strided", "arange", "scalar_tensor", "lift_fresh", "set_", "resize_"),
    *("zero_", "fill_", "clone", "copy_", "constant_pad_nd", *(copy.name for copy in COPIES)),
}


class TooLargeForTheCpu(Unsupported):
    cause = "too-large"

    def __init__(self) -> None:
        super().__init__(
            "There is no GPU, and this case is large. --device cpu runs it all the same."
        )


def flops_of(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], made: object) -> int:
    from torch.utils.flop_counter import flop_registry

    try:
        return int(flop_registry[func.overloadpacket](*args, **kwargs, out_val=made))
    except Exception:  # torch has no formula for it, or none for these shapes.
        return 0


class OpCounter(dispatch_mode()):  # type: ignore[misc]
    """With `is_cpu_fallback`, it stops what would take the CPU minutes.

    Attributes:
        flops: Of matrix products, convolutions and attention.
        count, elements: How many operations ran, and how many elements they gave.
        has_computed: Whether one did more than allocate, fill, view, pad or copy.
    """

    def __init__(self, is_cpu_fallback: bool = False) -> None:
        super().__init__()
        self.operations: set[str] = set()
        self.flops = self.count = self.elements = 0
        self.has_computed = False
        self._is_limited = is_cpu_fallback
        if dynamo_reset.is_loaded:  # Within a compiled function it would trace the count.
            untraced = torch.compiler.disable(OpCounter.__torch_dispatch__)
            self.__dict__["__torch_dispatch__"] = MethodType(untraced, self)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        self.operations.add(name)
        if name in _FACTORIES:
            self._limit(math.prod(next(a for a in args if isinstance(a, list))) / _CPU_NUMEL)
        elif name in _PRODUCTS:
            slowness = _HALF_SLOWNESS if args[0].dtype in (torch.float16, torch.bfloat16) else 1
            self._limit(slowness * flops_of(func, args, kwargs, None) / _CPU_FLOPS)
        made = func(*args, **kwargs)
        self.flops += flops_of(func, args, kwargs, made)
        self._limit(self.flops / _CPU_FLOPS)
        self.count += 1
        if not func.is_view:
            self.has_computed |= name not in _PREPARATIONS
            self.elements += made.numel() if isinstance(made, torch.Tensor) else 0
        return made

    def _limit(self, share: float) -> None:
        if self._is_limited and share > 1:
            raise TooLargeForTheCpu
