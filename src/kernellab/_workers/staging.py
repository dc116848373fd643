"""A run's implementation on fresh inputs in this process, for another harness to call."""

import functools
import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec

from kernellab._check.contestant import Contestant
from kernellab._check.examiner import Examiner
from kernellab._model.cases import Case, complete_case
from kernellab._model.errors import Unsupported
from kernellab._model.options import Options
from kernellab._model.problem import Problem
from kernellab._model.run import Run
from kernellab._model.task import Task
from kernellab._runtimes import default_device, open_runtime
from kernellab._workers.jobs import Subject
from kernellab._workers.lineup import Entry, load_lineup


class Call:
    """One implementation at one case. `with call.ready() as launch:` gives it its inputs.

    Attributes:
        run: What the lab found: its problem, case, verdict, flops and bytes.
    """

    def __init__(self, run: Run, options: Options) -> None:
        self.run, self._options = run, options
        self._loaded: tuple[Problem, Entry] | None = None
        if run.verdict == "right" and (run.again or "").startswith("kernellab "):
            _, _, problem, impl, *_ = shlex.split(run.again or "")
            self._loaded = _load(problem, impl, msgspec.json.encode(options), os.getcwd())

    @contextmanager
    def ready(self) -> Iterator[Callable[[], object]]:
        """Yields a function of no arguments, which launches on torch's current stream."""
        if not self._loaded:
            why = self.run.reason or "It has no name. List it among the problem's `impls`."
            raise Unsupported(f"{self.run.verdict}: {why}")
        run, (problem, entry) = self.run, self._loaded
        signature = problem._parsed
        point = {**run.case, **({"dtype": str(run.dtype)} if signature.is_generic else {})}
        case = complete_case(point, signature, {})
        task = Task.of(problem, Case(case.values, case.dtype, run.layout), backward=run.backward)
        runtime = open_runtime(self._options.device or default_device())
        examiner = Examiner(task, runtime, self._options.seed, lambda step: None)
        contestant = Contestant(0, entry.impl, run.config, entry.settings, task)
        loaded = examiner.rig.load(contestant, examiner.first_trials(1)[0])
        with contestant.active():
            launch = loaded.stage(again=True)
            launch()  # It compiles now, and not behind a harness's blocking kernel.
            runtime.synchronize()
            yield launch


@functools.lru_cache(maxsize=256)
def _load(problem: str, impl: str, encoded: bytes, folder: str) -> tuple[Problem, Entry]:
    options = msgspec.json.decode(encoded, type=Options)
    lineup = load_lineup(Subject(problem, [impl]), None, lambda step: None, options)
    return lineup.problem, lineup.entries[0]
