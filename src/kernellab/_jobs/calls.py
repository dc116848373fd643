"""A run's implementation on fresh inputs in this process, for another harness to call."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kernellab._check.bound_impl import BoundImpl
from kernellab._check.checker import Checker
from kernellab._jobs.loading import load_problem
from kernellab._jobs.problems import LoadedProblem
from kernellab._jobs.records import ProblemRef
from kernellab._model.cases import Case, complete_case
from kernellab._model.errors import Unsupported
from kernellab._model.options import Options
from kernellab._model.run import Run
from kernellab._model.task import Task
from kernellab._runtimes import default_device, open_runtime


class Call:
    """One implementation at one case. `with call.ready() as launch:` gives it its inputs.

    Attributes:
        run: What the lab found: its problem, case, verdict, flops and bytes.
    """

    def __init__(
        self, run: Run, options: Options, load: Callable[[str, str], LoadedProblem]
    ) -> None:
        self.run, self._options = run, options
        self._loaded = load(*run.names) if run.verdict == "right" and run.names else None

    @contextmanager
    def ready(self) -> Iterator[Callable[[], object]]:
        """Yields a function of no arguments, which launches on torch's current stream."""
        if not self._loaded:
            why = self.run.reason or "It has no name. List it among the problem's `impls`."
            raise Unsupported(f"{self.run.verdict}: {why}")
        with self._loaded.imports.active(), self._launching(self._loaded) as launch:
            yield launch

    @contextmanager
    def _launching(self, loaded: LoadedProblem) -> Iterator[Callable[[], object]]:
        run, problem = self.run, loaded.problem
        signature = problem._parsed
        point = {**run.case, **({"dtype": str(run.dtype)} if signature.is_generic else {})}
        case = complete_case(point, signature, {})
        task = Task.of(problem, Case(case.values, case.dtype, run.layout), backward=run.backward)
        runtime = open_runtime(self._options.device or default_device())
        checker = Checker.of(task, runtime, self._options.seed, lambda step: None)
        bound = BoundImpl(0, loaded.entries[0], run.config, task)
        call = checker.buffers.load(bound, checker.source.first(1)[0])
        with bound.active():
            launch = call.stage(again=True)
            launch()  # It compiles now, and not behind a harness's blocking kernel.
            runtime.synchronize()
            yield launch


def calls_of(
    runs: list[Run], options: Options, refs: dict[tuple[str, str], ProblemRef]
) -> list[Call]:
    """`refs` has one for the `names` of each run."""

    @functools.cache
    def load(problem: str, impl: str) -> LoadedProblem:
        return load_problem(refs[problem, impl], None, lambda step: None, options)

    return [Call(run, options, load) for run in runs]
