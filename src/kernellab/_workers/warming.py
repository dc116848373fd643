"""Compiles a tuning's configurations side by side, so that one worker then finds them cached."""

import os
import queue
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from kernellab._workers.jobs import CaseJob, Update
from kernellab._workers.local import Worker
from kernellab._workers.supervisor import Supervisor

_MOST_WORKERS = 16
_WORKER_BYTES = 1 << 30


def warmed(job: CaseJob, new_worker: Callable[[], Worker], free_bytes: int) -> CaseJob:
    """The job, with the verdicts of the configurations that killed or hung their worker."""
    waiting: queue.SimpleQueue[int] = queue.SimpleQueue()
    for index, entrant in enumerate(job.entrants):
        if entrant.winner_key and entrant.state == "waiting":
            waiting.put(index)
    each_bytes = _WORKER_BYTES + 4 * (job.entrants[0].run.bytes or 0)
    cores = len(os.sched_getaffinity(0))
    count = min(_MOST_WORKERS, cores, waiting.qsize() // 2, free_bytes // 2 // each_bytes)
    if count < 2:
        return job
    entrants = list(job.entrants)

    def compile_some() -> None:
        with Supervisor(new_worker) as supervisor:
            while (index := _next(waiting)) is not None:
                for event in supervisor.run(
                    replace(job, action="warm", entrants=[entrants[index]])
                ):
                    if isinstance(event, Update):
                        entrants[index] = event.entrant

    pool = ThreadPoolExecutor(count)
    try:
        for future in [pool.submit(compile_some) for _ in range(count)]:
            future.result()
    finally:
        while _next(waiting) is not None:
            pass
        pool.shutdown()
    return replace(job, entrants=entrants)


def _next(waiting: queue.SimpleQueue[int]) -> int | None:
    try:
        return waiting.get_nowait()
    except queue.Empty:
        return None
