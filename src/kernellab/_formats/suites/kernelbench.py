"""A KernelBench problem: `Model`, `get_init_inputs` and `get_inputs`. A solution has `ModelNew`."""

import copy
import inspect
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from kernellab._check.constant_weights import draw_weight, is_constant
from kernellab._check.inputs import seed_torch
from kernellab._check.module_attributes import is_dense
from kernellab._check.roundings import narrow_error
from kernellab._check.tensors import Tensors, torch_dtype
from kernellab._formats.suites.instance import Instance, as_tolerance, share_close
from kernellab._formats.suites.model_updates import ModelUpdates, updated_buffers
from kernellab._formats.suites.sources import SolutionModule, members_of
from kernellab._formats.suites.suite import Suite
from kernellab._formats.suites.updates import Updates
from kernellab._formats.suites.weights import drawing_weights
from kernellab._libraries.torch import cudnn_rnn, tree_map_only
from kernellab._model.cases import Case, Point
from kernellab._model.dtypes import TF32, plain_dtype
from kernellab._model.errors import UsageError
from kernellab._model.problem import Impl
from kernellab._runtimes.fake_cuda import cpu_as_cuda

_TOLERANCES = {"f32": 1e-4, TF32: 1e-4, "f16": 1e-2, "bf16": 1e-2}
_USE_TF32 = {"convolution", cudnn_rnn.name}
"""What cuDNN computes in TF32 under torch's defaults, which the suite leaves as they are."""


class _Instance(Instance):
    def __init__(self, module: ModuleType, dtype: str, seed: int, device: torch.device) -> None:
        super().__init__(device)
        if dtype not in _TOLERANCES:
            raise UsageError(f"KernelBench has no {dtype}. Choose from: {', '.join(_TOLERANCES)}.")
        self._module, self._seed, self._closeness = module, seed, _TOLERANCES[dtype]
        self._dtype = torch_dtype(plain_dtype(dtype, "KernelBench"))
        self._draws_weights = False
        self._cast: tuple[str, ...] | None = None
        self._model = self.built(module.Model, device)
        self._initial = {n: b.clone() for n, b in self._model.named_buffers() if is_dense(b)}

    def built(self, class_: Any, device: torch.device) -> Any:
        """Two models have the same weights only because the same seed precedes each, on the CPU."""
        with cpu_as_cuda() if device.type == "cpu" else nullcontext(), torch.no_grad():
            seed_torch(self._seed, self.device)
            given: Any = getattr(self._module, "get_init_inputs", list)()
            given = tree_map_only(torch.Tensor, lambda t: self._typed(t).to(device), given)
            seed_torch(self._seed, self.device)
            with drawing_weights(self._seed) if self._draws_weights else nullcontext():
                model = class_(*given)
        return self.with_weights(model).to(device=device, dtype=self._dtype)

    def with_weights(self, model: Any) -> Any:
        """A copy whose constant weights are drawn, while the reference's are."""
        if self._draws_weights and any(map(is_constant, model.parameters())):
            model = copy.deepcopy(model)
            for weight in model.parameters():
                draw_weight(weight, self._seed)
        return model

    @contextmanager
    def other_weights(self) -> Iterator[bool]:
        model = self._model
        self._draws_weights = any(map(is_constant, model.parameters()))
        try:
            if self._draws_weights:
                self._model = self.built(self._module.Model, self.device)
            yield self._draws_weights
        finally:
            self._model, self._draws_weights = model, False

    def generate(self, seed: int, is_own: bool) -> dict[str, Any]:
        try:
            with self.device:  # A GPU draws gigabytes in milliseconds, and the CPU in seconds.
                made = self._module.get_inputs()
        except (RuntimeError, TypeError) as error:  # Such as for a CPU's generator, or numpy.
            if isinstance(error, torch.OutOfMemoryError):
                raise
            made = self._module.get_inputs()
        values = tree_map_only(torch.Tensor, self._typed, list(made))
        parameters = inspect.signature(self._model.forward).parameters.values()
        names = [p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]
        names += [f"input{place}" for place in range(len(names), len(values))]
        arguments = dict(zip(names, values, strict=False))
        if self._cast is None:
            self._cast = self.exact = self._castable(arguments)
        return arguments | {name: arguments[name].to(self._dtype) for name in self._cast}

    def _castable(self, arguments: dict[str, Any]) -> tuple[str, ...]:
        """The harness casts masks and integers too, so solutions are written for that.

        They stay as they are where that would round one, or the model would not take it.
        """
        tensors = {n: t for n, t in arguments.items() if torch.is_tensor(t)}
        whole = {n: t.to(self.device) for n, t in tensors.items() if not t.is_floating_point()}
        exact_below = 2 / torch.finfo(self._dtype).eps
        cast = {
            name: tensor.to(self._dtype)
            for name, tensor in whole.items()
            if tensor.dtype == torch.bool or not tensor.numel() or tensor.abs().max() < exact_below
        }
        if not cast:
            return ()
        moved = {name: tensor.to(self.device, copy=True) for name, tensor in tensors.items()}
        try:
            self._model(*(arguments | moved | cast).values())
        except (RuntimeError, IndexError, TypeError, ValueError, AssertionError) as error:
            if isinstance(error, torch.OutOfMemoryError):
                raise
            return ()
        return tuple(cast)

    def _typed(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self._dtype) if tensor.is_floating_point() else tensor

    def reference(self, *arguments: Any) -> Any:
        return self._model(*arguments)

    def find_updates(self) -> Updates | None:
        if not (names := updated_buffers(self._model, self._initial)):
            return super().find_updates()
        return ModelUpdates(self._model, self._initial, names, self.own_arguments)

    def weights(self) -> list[torch.Tensor]:
        return list(self._model.parameters())

    def accepts(self, inputs: Tensors, got: list[torch.Tensor]) -> bool:
        pairs = zip(got, self.wanted(inputs), strict=True)
        return all(share_close(*pair, self._closeness, self._closeness) == 1 for pair in pairs)

    def tolerance(self) -> float:
        in_tf32 = self._dtype == torch.float32 and self.counter.operations & _USE_TF32
        return narrow_error(TF32) if in_tf32 else as_tolerance(self._closeness)


class KernelBench(Suite):
    title = "KernelBench"
    is_generic = True

    @cached_property
    def _module(self) -> ModuleType:
        with self.imports.active():
            return members_of(self.path, ["Model", "get_inputs"])

    def cases(self) -> tuple[list[Point], list[Point]]:
        return [{}], [{}]

    def pose(self, case: Case) -> Instance:
        return _Instance(self._module, str(case.dtype), self.options.seed, self.device)

    def in_file(self, path: Path, name: str | None) -> Impl:
        """The suite runs a solution among the problem's names, and some rely on that."""
        names = {k: v for k, v in vars(self._module).items() if k != "ModelNew"}
        is_own = path.samefile(self.path) and not hasattr(self._module, "ModelNew")
        name = name or ("Model" if is_own else "ModelNew")
        return self.from_module(SolutionModule(path, names), name)

    def prepared(self, found: Any, instance: _Instance, device: torch.device) -> Any:
        """A class, or a function under its name, builds the model. Any other is called as it is."""
        builds = isinstance(found, type) or getattr(found, "__name__", "") == "ModelNew"
        if builds:
            return instance.built(found, device)
        return instance.with_weights(found) if isinstance(found, torch.nn.Module) else found


ADAPTER = KernelBench
