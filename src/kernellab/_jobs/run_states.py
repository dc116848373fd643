"""The runs of one job as a worker knows them. Its parent hears of every change."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from kernellab._jobs.records import Emit, RunState, Stage, Update
from kernellab._model.run import Run
from kernellab._model.steps import Announce, Step


class WorkerTainted(Exception):
    """The worker can no longer be trusted."""


class RunStates(list[RunState]):
    def __init__(self, states: Sequence[RunState], announce: Announce, emit: Emit) -> None:
        super().__init__(states)
        self._announce, self._emit = announce, emit
        self._extra: tuple[str, int] | None = None

    def record(self, index: int, run: Run, stage: Stage) -> None:
        self[index] = replace(self[index], run=run, stage=stage)
        self._emit(Update(index, self[index]))

    def announce(self, step: Step) -> None:
        if self._extra:
            name, index = self._extra
            is_its_code = step.index is not None and step.is_its_code
            step = replace(step, extra=name, index=index, is_its_code=is_its_code)
        self._announce(step)

    @contextmanager
    def trying(self, extra: str, index: int) -> Iterator[None]:
        """It is tried once, whatever becomes of this worker."""
        self._extra = extra, index
        try:
            self.announce(Step("preparing the case"))
            yield
        finally:
            self._extra, self[index] = None, self[index].without(extra)
            self.record(index, self[index].run, self[index].stage)
            self.announce(Step("preparing the case"))
