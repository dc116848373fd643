"""Draws the weights that a model starts as constants, such as a norm's ones and zeros.

It happens while the model is built, so that a solution's copies of them follow. A value depends
only on the constant and its place, since two models may name and order their weights differently.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.overrides import TorchFunctionMode

from kernellab._check.inputs import derived_seed

_FILLS = (torch.Tensor.fill_, torch.Tensor.zero_, torch.nn.init.constant_)


def is_constant(weight: torch.Tensor) -> bool:
    """One number alone may as well be random, so it counts only if it is a round one."""
    if not weight.is_floating_point() or torch.nn.parameter.is_lazy(weight) or not weight.numel():
        return False
    flat = weight.detach().reshape(-1)
    if len(flat) == 1:
        return bool(flat * 64 % 1 == 0)
    return bool(flat[0] == flat[-1] and (flat == flat[0]).all())


def draw_weight(weight: torch.Tensor, seed: int) -> None:
    """It keeps its sign, as a variance or a temperature must."""
    if is_constant(weight):
        generator = torch.Generator("cpu").manual_seed(derived_seed(seed, "weight"))
        noise = torch.rand(weight.numel(), generator=generator, dtype=torch.float32, device="cpu")
        size = abs(weight.detach().reshape(-1)[0].item()) or 1
        weight.data.add_((noise - 0.5).view(weight.shape).to(weight.device), alpha=size)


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
