"""Running the reference: as it is, and with every floating-point value widened."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.autograd.graph import saved_tensors_hooks
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

from kernellab._check.convention import as_outputs, convention_of, stage_backward
from kernellab._check.inputs import seed_torch
from kernellab._check.settings import FULL_PRECISION, TorchSettings
from kernellab._check.tensors import Tensors, same_bits, torch_dtype
from kernellab._model.errors import UsageError
from kernellab._model.problem import Impl
from kernellab._model.task import Task

_CASTS = {
    torch.Tensor.float: torch.float32,
    torch.Tensor.half: torch.float16,
    torch.Tensor.bfloat16: torch.bfloat16,
}
_PERIODIC = {torch.sin, torch.cos, torch.polar, torch.Tensor.sin, torch.Tensor.cos}
_ANGLE_ERROR = 8 * 2.0**-24


@dataclass(frozen=True)
class Perturbation:
    """Rounding errors inside the reference, which perturbing its inputs would not bring out.

    As in real rounding, an error follows from the value, so equal values stay equal.
    """

    size: float
    turn: int

    def saved(self, value: torch.Tensor) -> torch.Tensor:
        """A backward pass may round or recompute these, so terms no longer quite cancel."""
        return self._moved(value.detach(), self.size) if value.is_floating_point() else value

    def angle(self, value: torch.Tensor) -> torch.Tensor:
        """Angles made from positions are large, and no input moves them."""
        return self._moved(value, min(self.size, _ANGLE_ERROR))

    def _moved(self, value: torch.Tensor, size: float) -> torch.Tensor:
        noise = torch.sin(value.detach().double().frexp().mantissa * 2**20 + 2 * self.turn + 1)
        return (value * (1 + size * noise.nan_to_num(0))).to(value.dtype)


Probe = Callable[[Tensors, int, Perturbation | None], list[torch.Tensor] | None]
"""The truth for inputs that the lab has altered, and a seed. None if the reference fails there."""


class _Widened(TorchFunctionMode):
    """Keeps a `.float()` or a captured weight inside the reference from narrowing its values.

    A cast to a narrow type that the signature does not have is part of the problem's meaning,
    as in a fake quantiser, so it still rounds.
    """

    def __init__(
        self, wide: torch.dtype, working: set[torch.dtype], perturbation: Perturbation | None
    ) -> None:
        super().__init__()
        self._perturbation = perturbation
        self._wide, self._working = wide, {*working, torch.float32, torch.float64}

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        dtypes = [v for v in (*args, *kwargs.values()) if isinstance(v, torch.dtype)]
        if func is torch.Tensor.view and dtypes and args[0].is_floating_point():
            raise NotImplementedError("it reads the bits of floating-point values")
        if func in _CASTS or (func is torch.Tensor.to and dtypes and dtypes[0].is_floating_point):
            narrow = _CASTS.get(func) or dtypes[0]
            if narrow not in self._working:
                return func(*args, **kwargs).to(self._wide)
            if func in _CASTS:
                return args[0].to(self._wide)
        name = getattr(func, "__name__", "")
        in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        kept = args[:1] if in_place else ()
        rest, kwargs = tree_map(self._widen, (args[len(kept) :], kwargs))
        if self._perturbation and func in _PERIODIC and rest and rest[-1].is_floating_point():
            rest = (*rest[:-1], self._perturbation.angle(rest[-1]))
        return func(*kept, *rest, **kwargs)

    def _widen(self, value: object) -> object:
        if isinstance(value, torch.dtype) and value.is_floating_point:
            return self._wide
        if isinstance(value, torch.Tensor) and value.is_floating_point():
            return value.to(self._wide)
        return value


class Reference:
    settings: TorchSettings = FULL_PRECISION

    def __init__(self, task: Task, device: torch.device) -> None:
        self._task, self._device = task, device
        as_impl = Impl(task.problem.reference, name="The reference", outputs="returned")
        self._convention = convention_of(as_impl, task.problem._parsed)
        self._working = {torch_dtype(t.dtype) for t in (*task.inputs, *task.outputs)}

    def __call__(
        self,
        inputs: Tensors,
        seed: int,
        wide: torch.dtype | None = None,
        perturbation: Perturbation | None = None,
    ) -> list[Any]:
        """The values of the task's `judged` tensors. `inputs` stay as they are."""
        task = self._task
        tensors = {
            name: tensor.to(
                wide if wide and tensor.is_floating_point() else tensor.dtype,
                copy=name in task.writable,
            )
            for name, tensor in inputs.items()
        }
        versions = {name: tensor._version for name, tensor in tensors.items()}
        seed_torch(seed, self._device)
        returned = None
        with replace(self.settings, default_dtype=wide or torch.float32).applied():
            if task.backward:
                results = self._backward(tensors, wide, perturbation)
            else:
                results, returned = self._forward(tensors, wide, perturbation)
        for name, version in versions.items():
            if tensors[name]._version != version and name not in task.writable:
                raise UsageError(
                    f"The reference changes its input '{name}'. Let it work on a clone"
                    + f", or say that this is meant: Problem(..., mutates=['{name}'])"
                    * (not task.backward)
                    + "."
                )
        if self._is_stray(returned, tensors) and all(
            tensors[t.name]._version == versions[t.name]
            and same_bits(tensors[t.name], inputs[t.name].to(tensors[t.name].dtype))
            for t in task.mutated
        ):
            raise UsageError(
                f"The reference returns a new tensor, and never writes to '{task.mutated[0].name}'."
                " Update that in place, as with -= or copy_(), or give the signature an output."
            )
        results += [tensors[t.name] for t in task.mutated]
        return [r.detach() if isinstance(r, torch.Tensor) else r for r in results]

    def _backward(
        self, tensors: Tensors, wide: torch.dtype | None, perturbation: Perturbation | None
    ) -> list[Any]:
        def forward(given: Tensors) -> list[Any]:
            return self._forward(given, wide, perturbation)[0]

        with (
            saved_tensors_hooks(perturbation.saved, lambda saved: saved)
            if perturbation
            else nullcontext()
        ):
            return stage_backward(forward, tensors, self._task, again=False)()

    def _forward(
        self, tensors: Tensors, wide: torch.dtype | None, perturbation: Perturbation | None
    ) -> tuple[list[Any], object]:
        """The outputs, and what the reference returned."""
        args, kwargs = self._convention.arguments({**self._task.scalars, **tensors})
        with _Widened(wide, self._working, perturbation) if wide else nullcontext():
            returned = self._task.problem.reference(*args, **kwargs)
            outputs = as_outputs(returned, self._task)
        if len(outputs) != len(self._task.outputs):
            raise UsageError(
                f"The reference returns {len(outputs)} outputs, and the signature has "
                f"{len(self._task.outputs)}. Make them agree."
            )
        return outputs, returned

    def _is_stray(self, returned: object, tensors: Tensors) -> bool:
        """Whether it is a new tensor that looks meant for an input's place."""
        return (
            not self._task.outputs
            and isinstance(returned, torch.Tensor)
            and any(returned.shape == type_.shape for type_ in self._task.mutated)
            and all(returned.data_ptr() != tensor.data_ptr() for tensor in tensors.values())
        )
