"""An autotuner's configurations beyond the first: the interpreter cannot tell which would win."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from kernellab._check.buffers import POISONS
from kernellab._check.failures import Failure, Refused
from kernellab._check.vectors import CheckReport
from kernellab._frontends.triton.kept_kernels import KeptKernel
from kernellab._model.errors import first_few
from kernellab._model.problem import Config
from kernellab._model.run import config_text

_SECONDS = 20.0
_CUT_SHORT = (
    "The interpreter is slow here, so only the autotuner's first configuration got all the inputs."
)
_KEPT = (
    "Its host function keeps its compiled kernel, so these configurations of the autotuner were "
    "not checked: {}. Launch through the autotuner, or check it on a GPU."
)


@dataclass
class OtherConfigs:
    """Each gets a test vector with each poison, and the later vectors while there is time."""

    report: CheckReport
    configs: list[Config] = field(default_factory=list)
    spent_s: float = 0.0

    def try_each(self, attempt: Callable[[Config], None], vectors_before: int) -> None:
        if vectors_before >= len(POISONS) and self.spent_s >= _SECONDS:
            if _CUT_SHORT not in self.report.notes:
                self.report.notes.append(_CUT_SHORT)
            return
        start = time.monotonic()
        if left := [config for config in self.configs if not _is_reached(attempt, config)]:
            self.configs = [config for config in self.configs if config not in left]
            self.report.warnings.append(_KEPT.format(first_few([*map(config_text, left)])))
            self.report.left_out = "interpreter"
        self.spent_s += time.monotonic() - start


def _is_reached(attempt: Callable[[Config], None], config: Config) -> bool:
    try:
        attempt(config)
    except Refused as refused:
        if isinstance(refused.__cause__, KeptKernel):
            return False
        if refused.cause != "refused":  # An autotuner passes over a static assert.
            raise
    except Failure as failure:
        raise failure.after(f"In the autotuner's configuration {config_text(config)}:\n") from None
    return True
