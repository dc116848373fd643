"""Varies what a new model holds as constants, which would hide that a kernel ignores it.

A value depends only on the constant and its place, since two models may name and order their
weights differently.
"""

import torch

from kernellab._check.encodings import is_real
from kernellab._check.inputs import derived_seed

STATISTICS = ("running_mean", "running_var")
"""torch's names for the buffers that a norm fills in training, and reads in eval mode."""


def is_constant(weight: torch.Tensor) -> bool:
    """One number alone may as well be random, so it counts only if it is a round one."""
    if not is_real(weight.dtype) or torch.nn.parameter.is_lazy(weight) or not weight.numel():
        return False
    if weight.is_meta or weight.layout != torch.strided or weight.itemsize == 1:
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


def unset_statistics(module: torch.nn.Module) -> list[str]:
    """The running statistics that it reads, and that no training has changed yet."""
    return [
        f"{path}.{name}".lstrip(".")
        for path, owner in module.named_modules()
        for name, buffer in owner.named_buffers(recurse=False)
        if name in STATISTICS and not owner.training and is_constant(buffer)
    ]
