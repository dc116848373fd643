"""One implementation in one configuration, ready to be called at one case."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from kernellab._check.buffers import Shape
from kernellab._check.convention import as_outputs, convention_of, stage_backward, values_of
from kernellab._check.encodings import mismatch_of
from kernellab._check.failures import Refused, Wrong, failure_of
from kernellab._check.inputs import NORMAL, draw
from kernellab._check.settings import TorchSettings
from kernellab._check.tensors import Tensors
from kernellab._check.variables import require_effective, variables_set
from kernellab._files.imports import ImportScope
from kernellab._frontends.helion import calling as helion
from kernellab._frontends.other_languages import once_imported
from kernellab._frontends.triton.autotune import Forcing
from kernellab._frontends.triton.interpreter import interpreting
from kernellab._libraries.helion import HELION
from kernellab._model.errors import UsageError
from kernellab._model.problem import Config, Impl, plain_config
from kernellab._model.task import INCOMING_GRADIENTS, Task
from kernellab._runtimes.fake_cuda import cpu_as_cuda
from kernellab._runtimes.protocols import Runtime
from kernellab._runtimes.queues import Queue


class Deferred(ABC):
    """An implementation that is loaded by its first call at a case, so that a failure to load or
    to compile is its own verdict."""

    imports: ImportScope | None = None

    @abstractmethod
    def load(self, task: Task, device: torch.device) -> Callable[..., Any]:
        """The torch settings that this leaves hold for its calls."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("It must be loaded for a case first.")


@dataclass
class Loaded:
    """An implementation, with the torch settings and the modules that its file left.

    `read_once` has the variables whose values its code keeps, each with the place that reads it.
    """

    impl: Impl
    settings: TorchSettings
    imports: ImportScope = field(default_factory=ImportScope.current)
    read_once: dict[str, str] = field(default_factory=dict, kw_only=True)


class BoundImpl:
    """
    Attributes:
        state: Its place in the job.
        interpreted: Whether Triton's interpreter ran it, so that it cannot be timed.
        needs_fake_cuda: Whether its host function only accepts CUDA tensors.
        queue: The Vulkan or OpenCL device that it sends its kernels to, if any.
        tables: The results that it rightly keeps from call to call, and that are not poisoned.
    """

    def __init__(self, state: int, loaded: Loaded, config: Config, task: Task) -> None:
        impl, settings, self._imports = loaded.impl, loaded.settings, loaded.imports
        require_effective(impl.env or {}, self._imports, loaded.read_once)
        self._loaded, self.config = loaded, config
        self.index, self.impl, self.task = state, impl, task
        self.interpreted = self.needs_fake_cuda = False
        self._fn = impl.fn
        self.queue: Queue | None = None
        self.tables: frozenset[int] = frozenset()
        self._settings = settings.at_precision(task.precision)
        self._convention = convention_of(impl, task.problem)
        self.fills = self._convention.fills
        self._forcing = Forcing(config) if config and not impl.tune else None
        self.keywords: Config = {}
        if impl.tune and config:
            found = (c for c in impl._configs() if plain_config(c) == config)
            self.keywords = next(found, {})
            if not self.keywords:
                raise Refused(f"Its `tune` does not offer {config}. Tune it again.", "other")
        elif impl.tune:
            first = impl._configs()[0]
            self.keywords = {name: first[name] for name in self._convention.needs if name in first}

    def remade(self, config: Config | None = None, task: Task | None = None) -> "BoundImpl":
        """Another like it, which loads anew what it defers."""
        other = BoundImpl(self.index, self._loaded, config or self.config, task or self.task)
        other.needs_fake_cuda, other.queue = self.needs_fake_cuda, self.queue
        other.tables = self.tables
        return other

    @property
    def scratch(self) -> list[str]:
        """The tensors that it may overwrite."""
        gradients = [type_.name for type_ in self.task.output_gradients]
        has_them = INCOMING_GRADIENTS in self.impl.scratch
        return [*self.impl.scratch, *(gradients if has_them else ())]

    @contextmanager
    def active(self) -> Iterator[None]:
        """What must hold around its calls, set up outside the time that is measured."""
        with ExitStack() as stack:
            stack.enter_context(self._imports.active())
            stack.enter_context(self._settings.applied())
            if self.impl.env:
                stack.enter_context(variables_set(self.impl.env, self._imports.has_extension))
            stack.enter_context(once_imported(HELION, helion.checkable))
            if self._forcing:
                stack.enter_context(self._forcing.applied())
            if self.needs_fake_cuda:
                stack.enter_context(cpu_as_cuda())
            yield
            self._settings = TorchSettings.current()

    def stage(self, tensors: Tensors, again: bool = False) -> Callable[[], object]:
        """The call with its arguments bound. For a backward pass, the forward one runs now."""
        if not self.task.backward:
            return self._bound(tensors)
        if self.fills:
            raise Refused("It fills its outputs, so it has no gradient.", "other")
        return stage_backward(
            lambda given: self._outputs(self._bound(given)()), tensors, self.task, again
        )

    def results(self, returned: Any, tensors: Tensors) -> list[torch.Tensor]:
        """The values of the task's `judged` tensors."""
        if self.task.backward:
            values = returned
        elif self.fills:
            values = [tensors[t.name] for t in self.task.outputs]
        else:
            values = self._outputs(returned)
        if not self.task.backward:
            values = [*values, *(tensors[t.name] for t in self.task.mutated)]
        device = next(iter(tensors.values()), values[0]).device
        for type_, value in zip(self.task.judged, values, strict=True):
            if type(value) not in (torch.Tensor, torch.nn.Parameter):
                raise Wrong(
                    f"'{type_.name}' is a {type(value).__name__}, which could compute its values "
                    "after the call. Return a plain tensor."
                )
            if value.device != device or value.layout != torch.strided:
                raise Wrong(f"'{type_.name}' is not a dense tensor on {device}, as the inputs are.")
            if mismatch := mismatch_of(value, type_):
                raise Wrong(mismatch)
        return [value.detach() for value in values]

    def _bound(self, tensors: Tensors) -> Callable[[], object]:
        if isinstance(self._fn, Deferred):
            self._fn = self._fn.load(self.task, next(iter(tensors.values())).device)
        call = self._convention.bind(self._fn, values_of(self.task, tensors))
        return partial(call, **self.keywords)

    def _outputs(self, returned: object) -> list[Any]:
        if returned is None and self.task.outputs:
            wrong = Wrong("It returns None.")
            with suppress(UsageError):
                convention_of(replace(self.impl, outputs="filled"), self.task.problem)
                wrong.advice = (
                    "If it fills outputs that are passed after the inputs, "
                    'say so: kl.Impl(fn, outputs="filled").'
                )
            raise wrong
        values = as_outputs(returned, self.task)
        if len(values) != len(self.task.outputs):
            raise Wrong(f"It returns {len(values)} outputs for {len(self.task.outputs)}.")
        for type_, value in zip(self.task.outputs, values, strict=True):
            if mismatch := mismatch_of(value, type_):
                raise Wrong(mismatch)
        return values


def call_once(
    bound: BoundImpl,
    runtime: Runtime,
    seed: int = 0,
    through: Callable[[Callable[[], object]], object] = lambda call: call(),
) -> None:
    """`through` makes the call itself, once the inputs are in place."""
    task = bound.task
    values = draw(task, NORMAL, seed, runtime.device)
    tensors = {}
    for type_ in (*task.drawn, *(task.outputs if bound.fills else ())):
        shape = Shape.in_task(task, type_)
        raw = torch.empty(shape.shift + shape.nbytes, dtype=torch.uint8, device=runtime.device)
        tensor = raw[shape.shift :].view(shape.dtype).as_strided(shape.sizes, shape.strides)
        tensors[type_.name] = (
            tensor.copy_(values.pop(type_.name)) if type_.name in values else tensor
        )
    try:
        with bound.active(), interpreting(task.largest_numel):
            through(bound.stage(tensors | values))
        runtime.synchronize()
    except (KeyboardInterrupt, UsageError):
        raise
    except BaseException as error:
        raise failure_of(error) from error
