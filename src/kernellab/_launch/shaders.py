"""What launching a .mlir and a .spv file have in common."""

from collections.abc import Mapping, Sequence
from typing import Any

from kernellab._binaries import launch_log
from kernellab._binaries.bindings import GUARANTEED, Limits
from kernellab._binaries.dispatch import Dispatch
from kernellab._launch.formulas import is_tensor
from kernellab._model.binary import Binary
from kernellab._model.errors import Unsupported, UsageError
from kernellab._runtimes import queues, vulkan


def device_limits() -> Limits:
    """Opens the device, unless the kernel is only being compiled."""
    if launch_log.current():
        return GUARANTEED
    queues.report_use(vulkan.current().queue)
    return vulkan.current().limits


def submit(dispatch: Dispatch, language: str, stages: dict[str, bytes]) -> None:
    if compiling := launch_log.current():
        name, launch = dispatch.interface.name, dispatch.launch
        compiling.add(
            Binary(name=name, language=language, target="vulkan", stages=stages, launch=launch)
        )
        return
    from kernellab._runtimes.vulkan.dispatching import run

    run(vulkan.current(), dispatch)


def tensors_of(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if is_tensor(value)}


def deal(
    tensors: Sequence[str], takers: Sequence[Sequence[str]], what: str, in_order: bool = False
) -> list[str]:
    """The tensor for each taker, which has some names of its own.

    Names decide if they leave no more than one in doubt, as an output's often is. Otherwise the
    order does: a few names that agree may do so by chance.
    """
    if len(tensors) != len(takers):
        left = (
            f"'{tensors[len(takers)]}' has no place"
            if len(tensors) > len(takers)
            else f"'{takers[len(tensors)][0]}' is given nothing"
        )
        raise UsageError(
            f"{what} takes {len(takers)} buffers, and there are {len(tensors)} tensors "
            f"({', '.join(tensors)}): {left}. Say what it is passed with --args."
        )
    found = [
        next((t for t in tensors if t.lower() in map(str.lower, names)), None) for names in takers
    ]
    left_over = [name for name in tensors if name not in found]
    if in_order or len(left_over) != found.count(None) or len(left_over) > 1:
        return list(tensors)
    return [name or left_over[0] for name in found]


def as_stored(name: str, tensor: Any) -> Any:
    """Its axes in the order of memory, as a kernel that is given no strides must take them."""
    order = sorted(range(tensor.dim()), key=lambda axis: -tensor.stride(axis))
    stored = tensor if tensor.is_contiguous() else tensor.permute(order)
    if not stored.is_contiguous():
        raise Unsupported(f"'{name}' has gaps between its elements, and the kernel takes none.")
    return stored
