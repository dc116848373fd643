"""Running the reference: as it is, and with every floating-point value widened."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.autograd.graph import saved_tensors_hooks
from torch.overrides import TorchFunctionMode

from kernellab._check.convention import as_outputs, convention_of, stage_backward, values_of
from kernellab._check.encodings import is_real
from kernellab._check.inputs import derived_seed, seed_torch
from kernellab._check.module_state import UnjudgedState
from kernellab._check.settings import FULL_PRECISION, TorchSettings
from kernellab._check.tensors import Tensors, pieces, same_bits, torch_dtype
from kernellab._check.tolerance import FEW_ELEMENTS
from kernellab._libraries import torch as internals
from kernellab._libraries.torch import tensor_version
from kernellab._model.errors import UsageError
from kernellab._model.problem import Impl
from kernellab._model.task import Task

tree_map = internals.tree_map.get()  # Now, since a compiled reference would trace the lookup.

_CASTS = {
    torch.Tensor.float: torch.float32,
    torch.Tensor.half: torch.float16,
    torch.Tensor.bfloat16: torch.bfloat16,
}
_PERIODIC = {torch.sin, torch.cos, torch.polar, torch.Tensor.sin, torch.Tensor.cos}
_DIVISIONS = {"div", "div_", "divide", "true_divide", "__rdiv__", "reciprocal"}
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

    def quotient(self, value: torch.Tensor) -> torch.Tensor:
        """A row's largest value over the row's scale is whole, however the inputs move. A kernel
        that rounds the scale lands on either side of it, which a cast to an integer then shows."""
        return self._moved(value, self.size)

    def in_own_type(self, tensor: torch.Tensor, salt: object, bias: float = 0.0) -> torch.Tensor:
        """A piece at a time, so that it takes little room. Turns come in opposite pairs."""
        if not tensor.is_floating_point():
            return tensor
        generator = torch.Generator(tensor.device).manual_seed(derived_seed(salt, self.turn // 2))
        size = self.size if self.turn % 2 else -self.size
        moved = tensor.clone(memory_format=torch.contiguous_format)
        for part in (moved.view(-1)[piece] for piece in pieces(moved.numel())):
            noise = torch.randn(len(part), generator=generator, device=part.device)
            exact = part if part.itemsize >= 4 else part.float()
            part.copy_(exact.addcmul(exact, noise.add_(bias), value=size))
        return moved

    @contextmanager
    def of_weights(self, weights: Sequence[torch.Tensor]) -> Iterator[None]:
        """A weight's rounding is the same at every position, so it does not average out. Tensor
        cores may cut bits off instead, which moves all weights the same way."""
        originals = [weight.data for weight in weights]
        try:
            for place, weight in enumerate(weights if self.size else ()):
                weight.data = self.in_own_type(weight.data, place, bias=1.0)
            yield
        finally:
            for weight, original in zip(weights, originals, strict=True):
                weight.data = original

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

    def __init__(self, wide: torch.dtype, task: Task, perturbation: Perturbation | None) -> None:
        super().__init__()
        working = {torch_dtype(t.dtype) for t in (*task.inputs, *task.outputs)}
        self._perturbation = perturbation
        self._may_quantise = any(not t.dtype.is_float for t in task.judged)
        self._wide, self._working = wide, {*working, torch.float32, torch.float64}

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        dtypes = [v for v in (*args, *kwargs.values()) if isinstance(v, torch.dtype)]
        if func is torch.Tensor.view and dtypes:
            if is_real(args[0].dtype) or args[0].is_complex():
                raise NotImplementedError("it reads the bits of floating-point values")
            return self._widen(func(*args, **kwargs))
        if func in _CASTS or (func is torch.Tensor.to and dtypes and is_real(dtypes[0])):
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
        result = func(*kept, *rest, **kwargs)
        if self._perturbation and self._may_quantise and name in _DIVISIONS:
            divisor = args[0] if name == "__rdiv__" else args[-1]
            is_rounded = isinstance(divisor, torch.Tensor) and divisor.is_floating_point()
            if is_rounded and not kwargs.get("rounding_mode"):
                moved = self._perturbation.quotient(result)
                return result.copy_(moved) if in_place else moved
        return result

    def _widen(self, value: object) -> object:
        if isinstance(value, torch.dtype) and (is_real(value) or value.is_complex):
            return self._wide.to_complex() if value.is_complex else self._wide
        if isinstance(value, torch.Tensor) and (is_real(value.dtype) or value.is_complex()):
            return value.to(self._wide.to_complex() if value.is_complex() else self._wide)
        return value


class Reference:
    """`weights` gives what it computes with beside its arguments."""

    def __init__(
        self,
        task: Task,
        device: torch.device,
        settings: TorchSettings = FULL_PRECISION,
        weights: Callable[[], Sequence[torch.Tensor]] = list,
    ) -> None:
        self._task, self._device, self._settings, self._weights = task, device, settings, weights
        as_impl = Impl(task.problem.reference, name="The reference", outputs="returned")
        self._convention = convention_of(as_impl, task.problem, is_watched=True)
        self._state = UnjudgedState()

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
        versions = {name: tensor_version.of(tensor) for name, tensor in tensors.items()}
        seed_torch(seed, self._device)
        returned = None
        with (
            replace(self._settings, default_dtype=wide or torch.float32).applied(),
            perturbation.of_weights(self._weights()) if perturbation else nullcontext(),
        ):
            if task.backward:
                results = self._backward(tensors, wide, perturbation)
            else:
                results, returned = self._forward(tensors, wide, perturbation)
        for name, version in versions.items():
            if tensor_version.of(tensors[name]) != version and name not in task.writable:
                raise UsageError(
                    f"The reference changes its input '{name}'. Let it work on a clone"
                    + f", or say that this is meant: Problem(..., mutates=['{name}'])"
                    * (not task.backward)
                    + "."
                )
        if self._is_stray(returned, tensors) and all(
            tensor_version.of(tensors[t.name]) == versions[t.name]
            and same_bits(tensors[t.name], inputs[t.name].to(tensors[t.name].dtype))
            for t in task.mutated
        ):
            raise UsageError(
                f"The reference returns a new tensor, and never writes to '{task.mutated[0].name}'."
                " Update that in place, as with -= or copy_(), or give the signature an output."
            )
        if not task.backward:
            results += [tensors[t.name] for t in task.mutated]
        return [r.detach() if isinstance(r, torch.Tensor) else r for r in results]

    def unjudged_updates(self, inputs: Tensors) -> list[str]:
        """The state of a module that its latest call, on these, changed, and that is no input."""
        nested = self._convention.nested
        return self._state.updated(nested, values_of(self._task, inputs)) if nested else []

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
        call = self._convention.bind(self._task.problem.reference, values_of(self._task, tensors))
        with _Widened(wide, self._task, perturbation) if wide else nullcontext():
            returned = call()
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


@dataclass(frozen=True)
class Truth:
    """Where the right answers come from."""

    name: str
    wide: torch.dtype | None = None
    in_pieces: bool = False


_FLOAT64 = Truth("the reference in float64", torch.float64)
_FLOAT32 = Truth("the reference in float32", torch.float32)
_OWN = Truth("the reference in its own types")
IN_PIECES = Truth("the reference in its own types, in pieces", in_pieces=True)
_COMPARE = Truth("the problem's compare", in_pieces=True)


def ways_for(task: Task) -> list[Truth]:
    if task.problem.compare:
        return [_COMPARE]
    is_narrow = all(t.dtype.itemsize < 4 for t in task.judged if t.dtype.is_float)
    return [_FLOAT64, *([_FLOAT32] if is_narrow else []), _OWN, IN_PIECES]


def disagree(truth: torch.Tensor, own: torch.Tensor) -> bool:
    """Whether widening changed the meaning, as it does for a binary that assumes its type."""
    if own.numel() < FEW_ELEMENTS or not own.is_floating_point() or own.itemsize == 1:
        return False
    own, truth = own.double(), truth.double()
    if (own.isfinite() & ~truth.isfinite()).double().mean() > 0.5:
        return True
    size = own.abs().nan_to_num(0, 0, 0).mean()
    difference = (own - truth).abs().nan_to_num(0, 0, 0).mean()
    # Where the results are only rounding noise, the two have no reason to agree.
    return bool(difference > size / 2 and truth.abs().nan_to_num(0, 0, 0).mean() > 1e-9 * size)
