"""One call on ordinary tensors, with nothing judged: to compile, or for another tool to watch."""

from collections.abc import Callable

import torch

from kernellab._check.buffers import Shape
from kernellab._check.contestant import Contestant
from kernellab._check.failures import failure_of
from kernellab._check.inputs import NORMAL, draw
from kernellab._frontends.triton.interpreter import interpreting
from kernellab._model.errors import UsageError
from kernellab._runtimes.protocols import Runtime


def call_plainly(
    contestant: Contestant,
    runtime: Runtime,
    seed: int = 0,
    through: Callable[[Callable[[], object]], object] = lambda call: call(),
) -> None:
    """`through` makes the call itself, once the inputs are in place."""
    task = contestant.task
    values = draw(task, NORMAL, seed, runtime.device)
    tensors = {}
    for type_ in (*task.drawn, *(task.outputs if contestant.fills else ())):
        shape = Shape.in_task(task, type_)
        raw = torch.empty(shape.shift + shape.nbytes, dtype=torch.uint8, device=runtime.device)
        tensor = raw[shape.shift :].view(shape.dtype).as_strided(shape.sizes, shape.strides)
        tensors[type_.name] = (
            tensor.copy_(values.pop(type_.name)) if type_.name in values else tensor
        )
    try:
        with contestant.active(), interpreting(task.largest_numel):
            through(contestant.stage(tensors))
        runtime.synchronize()
    except (KeyboardInterrupt, UsageError):
        raise
    except BaseException as error:
        raise failure_of(error) from error
