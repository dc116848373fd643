"""Lets a host function that insists on CUDA reach Triton's interpreter with CPU tensors."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

_PROPERTIES = SimpleNamespace(name="interpreter", major=8, minor=0, multi_processor_count=4)
_ANSWERS: dict[str, Callable[..., object]] = {
    "_lazy_init": lambda: None,
    "synchronize": lambda *_, **__: None,
    "current_device": lambda: 0,
    "device": lambda *_: nullcontext(),
    "get_device_capability": lambda *_: (_PROPERTIES.major, _PROPERTIES.minor),
    "get_device_properties": lambda *_: _PROPERTIES,
}


def _on_cpu(value: object) -> object:
    is_cuda = isinstance(value, str | torch.device) and str(value).startswith("cuda")
    return "cpu" if is_cuda else value


class _CpuAsCuda(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "__self__", None) is torch.Tensor.is_cuda:
            return True
        if func is torch.Tensor.cuda:
            return args[0]
        if func is torch.Tensor.to:
            args = tuple(map(_on_cpu, args))
        return func(*args, **{name: _on_cpu(value) for name, value in (kwargs or {}).items()})


@contextmanager
def cpu_as_cuda() -> Iterator[None]:
    with ExitStack() as stack:
        for name, answer in _ANSWERS.items():
            stack.enter_context(mock.patch.object(torch.cuda, name, answer))
        stack.enter_context(_CpuAsCuda())
        yield
