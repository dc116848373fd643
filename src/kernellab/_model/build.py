"""A build: what compiling one implementation at one case for one target gave."""

from msgspec import Struct, field

from kernellab._model.binary import Binary
from kernellab._model.run import Run


class Build(Struct, frozen=True):
    """
    Attributes:
        run: Its problem, case, implementation, configuration and verdict.
        binaries: In the order of their first launches.
    """

    run: Run
    binaries: list[Binary] = field(default_factory=list)

    @property
    def target(self) -> str:
        return self.run.device
