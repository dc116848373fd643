"""time: the timer alone, in the calling process."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from kernellab._bench.benchmark import with_samples
from kernellab._bench.rounds import Rounds
from kernellab._bench.stopping import rule_of
from kernellab._check.variables import require_none
from kernellab._libraries.torch import tree_leaves
from kernellab._model.errors import UsageError
from kernellab._model.options import Options
from kernellab._model.problem import name_of
from kernellab._model.run import Run
from kernellab._report import terminal
from kernellab._runtimes import default_device
from kernellab._runtimes.protocols import Timed
from kernellab._runtimes.this_process import runtime_here


class _ShownAsTable(Run, frozen=True):
    def __repr__(self) -> str:
        return terminal.as_text(terminal.render([self]))


def time(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Run:
    """Times `fn(*args, **kwargs)` from a cold cache, and checks nothing. See the run's `time_us`.

    The device is that of the tensors among the arguments. With none, it is the GPU if there is one.
    """
    if not callable(fn):
        raise UsageError(f"kl.time takes a function, not {type(fn).__name__}: kl.time(fn, x, w).")
    require_none(fn, "kl.time")
    devices = [leaf.device for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
    device = max(devices or [torch.device(default_device())], key=lambda each: each.type != "cpu")
    call, options, name = partial(fn, *args, **kwargs), Options(), name_of(fn)
    with runtime_here(device) as runtime:
        call()  # It may compile or tune, which the timer need not record.
        timer = runtime.timer(options.timer)

        def sample(key: str, turn: int) -> Timed:
            runtime.flush_l2()
            return timer.sample(call, lambda returned: None)

        rounds = Rounds(sample, timer.resolution_us, rule_of(options))
        rounds.warm_up([name], options.warmup)
        run = _ShownAsTable(
            problem=name,
            case={},
            impl=name,
            verdict="unchecked",
            reason="Nothing was checked. kl.assert_matches and kl.bench compare with a reference.",
            device=runtime.info.name,
            cache="cold",
        )
        return with_samples(run, rounds.measure([name], None), name, timer)
