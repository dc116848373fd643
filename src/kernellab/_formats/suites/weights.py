"""Draws the weights that a model starts as constants, such as a norm's ones and zeros.

It happens while the model is built, so that a solution's copies of them follow.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.overrides import TorchFunctionMode

from kernellab._check.constant_weights import draw_weight

_FILLS = (torch.Tensor.fill_, torch.Tensor.zero_, torch.nn.init.constant_)


class _Filling(TorchFunctionMode):
    def __init__(self, seed: int) -> None:
        super().__init__()
        self._seed = seed

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        made = func(*args, **(kwargs or {}))
        if func in _FILLS and isinstance(made, torch.nn.Parameter):
            draw_weight(made, self._seed)
        return made


@contextmanager
def drawing_weights(seed: int) -> Iterator[None]:
    def on_registration(module: object, name: str, weight: torch.Tensor | None) -> None:
        if weight is not None:
            draw_weight(weight, seed)

    with register_module_parameter_registration_hook(on_registration), _Filling(seed):
        yield
