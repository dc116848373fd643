"""Compiles a tuning's configurations in parallel, ahead of the worker that checks them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from msgspec.structs import replace

from kernellab._jobs.records import CaseJob, Planned, RunState
from kernellab._model.binary import TARGETS
from kernellab._model.errors import UsageError
from kernellab._workers.pool import Executor, Pool, cores

MOST_WORKERS = 16
WORKER_BYTES = 1 << 30


@contextmanager
def precompiling(
    job: CaseJob, new_executor: Callable[[], Executor], planned: Planned, among: int
) -> Iterator[None]:
    """Inside, spare cores fill the compilers' caches. Afterwards the GPU is quiet again.

    Whatever goes wrong in them is ignored, since the check will meet it too. The cores are shared
    `among` so many GPUs.
    """
    waiting = [state for state in job.states if state.winner_key and state.stage == "waiting"]
    room = planned.free_bytes // 4 // (WORKER_BYTES + 4 * (job.states[0].run.bytes or 0))
    count = min(MOST_WORKERS - 1, cores() // among - 1, len(waiting), room)
    target, need_the_gpu = TARGETS.get(f"sm_{planned.info.sm}"), set[Executor]()

    def compile_one(state: RunState, executor: Executor) -> None:
        one = replace(job, action="call", states=[state])
        # The driver opens contexts one after another, so a fake GPU is tried first.
        if target and executor not in need_the_gpu:
            with suppress(UsageError):
                [end] = executor.finish(replace(one, target=target)).states
                if end.binaries or end.run.cause == "does-not-compile":
                    return
            need_the_gpu.add(executor)
        executor.finish(one)

    with Pool([new_executor() for _ in range(count)]) as pool:
        pool.submit([partial(compile_one, state) for state in waiting])
        yield
        pool.drain()
