"""What is asked of a replay, whatever saved the launch."""

import math

from msgspec import Struct

from kernellab._model.errors import UsageError


class Tolerance(Struct, frozen=True):
    rtol: float
    atol: float

    def __post_init__(self) -> None:
        for name in ("rtol", "atol"):
            if not 0 <= getattr(self, name) < math.inf:
                raise UsageError(f"{name} must be a number from 0 up, such as 1e-5.")


class Replay(Struct, frozen=True, kw_only=True):
    """
    Attributes:
        others: Binaries that are put in the saved one's place.
        outputs: The tensors that are judged and written; None for all that the kernel may write.
        expected: A file for each output.
        judges: False where the kernel is only to be run.
        out: The folder that the outputs are written to.
    """

    folder: str
    others: list[str]
    outputs: list[str] | None
    expected: list[str]
    tolerance: Tolerance | None
    judges: bool = True
    out: str | None = None
