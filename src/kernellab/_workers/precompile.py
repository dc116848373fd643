"""Compiles a tuning's configurations side by side, ahead of the worker that checks them."""

import os
import queue
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from kernellab._jobs.records import CaseJob, Planned, RunState, Update
from kernellab._model.binary import TARGETS, Target
from kernellab._model.errors import UsageError
from kernellab._workers.supervisor import Supervisor
from kernellab._workers.worker import Worker

_MOST_WORKERS = 15
_WORKER_BYTES = 1 << 30
_POLL_SECONDS = 0.05


@contextmanager
def warming(
    job: CaseJob, new_worker: Callable[[], Worker], planned: Planned, among: int = 1
) -> Iterator[None]:
    """Inside, spare cores fill the compilers' caches. Afterwards the GPU is quiet again.

    Whatever goes wrong in them is ignored, since the check will meet it too. The cores are shared
    `among` so many GPUs.
    """
    waiting: queue.SimpleQueue[RunState] = queue.SimpleQueue()
    for state in job.states:
        if state.winner_key and state.stage == "waiting":
            waiting.put(state)
    each_bytes = _WORKER_BYTES + 4 * (job.states[0].run.bytes or 0)
    spare_cores = len(os.sched_getaffinity(0)) // among - 1
    count = min(_MOST_WORKERS, spare_cores, waiting.qsize(), planned.free_bytes // 4 // each_bytes)

    def compile_some(supervisor: Supervisor) -> None:
        # The driver opens contexts one after another, so a stand-in for the GPU is tried first.
        target = TARGETS.get(f"sm_{planned.info.sm}")
        with suppress(queue.Empty, UsageError), supervisor:
            while True:
                one = replace(job, action="warm", states=[waiting.get_nowait()])
                if target and _is_done_without_the_gpu(supervisor, one, target):
                    continue
                if target:
                    supervisor.retire()
                    target = None
                list(supervisor.run(one))

    def hand_out_no_more() -> None:
        with suppress(queue.Empty):
            while True:
                waiting.get_nowait()

    supervisors = [Supervisor(new_worker) for _ in range(count)]
    with ThreadPoolExecutor(_MOST_WORKERS) as pool:
        futures = [pool.submit(compile_some, supervisor) for supervisor in supervisors]
        try:
            yield
            hand_out_no_more()
            for future in futures:
                future.result()
        finally:  # After Ctrl-C, a worker that was only just starting must end too.
            hand_out_no_more()
            while wait(futures, _POLL_SECONDS).not_done:
                for supervisor in supervisors:
                    supervisor.interrupt()


def _is_done_without_the_gpu(supervisor: Supervisor, job: CaseJob, target: Target) -> bool:
    """It is if its kernels compile there, or if the compiler itself refuses them."""
    with suppress(UsageError):
        events = list(supervisor.run(replace(job, target=target)))
        ends = [event.state for event in events if isinstance(event, Update)]
        return any(end.binaries or end.run.cause == "does-not-compile" for end in ends)
    return False
