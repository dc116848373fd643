"""Runs a job on a step of the user's program: in a worker if it is named, and else where it is."""

from contextlib import closing

from kernellab._jobs.records import Found, StepJob
from kernellab._model.errors import UsageError
from kernellab._model.run import Run
from kernellab._session.items import WorkItem
from kernellab._workers.executor import LocalExecutor
from kernellab._workers.worker import Fault


def run_step(item: WorkItem, targets: list[str]) -> Found:
    """A model is too large to send. So with a Python object, it runs in the calling process."""
    ref, objects = item.named()
    events: list[Found] = []
    with closing(LocalExecutor(objects=objects)) as executor:
        try:
            for event in executor.run_step(StepJob(ref, item.options, targets)):
                events.append(event)
        except Fault as fault:
            if fault.step.index is None:
                raise UsageError(fault.reason) from None
            checked = {run.problem for event in events for run in event.runs}
            at = len(checked) if len(checked) < len(targets) else None
            run = Run(
                problem=str(ref.problem) if at is None else targets[at],
                case={},
                impl="swapped" if at is None else str(ref.impls[at]),
                verdict=fault.verdict,
                reason=fault.reason,
            )
            events.append(Found(events[-1].environment if events else {}, [run]))
    if not events or (not targets and not events[-1].trace):
        raise UsageError("The timer lost its records. Run it under no other profiler.")
    runs = [run for event in events for run in event.runs]
    return Found(events[-1].environment, runs, events[-1].trace)
