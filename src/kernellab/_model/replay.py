"""What is asked of a replay, whatever saved the launch."""

import math
from collections.abc import Sequence
from pathlib import Path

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
        dtype: Of a bundle's outputs whose type it does not know.
        scrub: The folder for a copy of a bundle without what its kernel does not read.
    """

    folder: str
    others: list[str]
    outputs: list[str] | None
    expected: list[str]
    tolerance: Tolerance | None
    judges: bool = True
    out: str | None = None
    dtype: str | None = None
    scrub: str | None = None

    def require_a_file_for_each(self, outputs: Sequence[str]) -> None:
        if self.expected and len(self.expected) != len(outputs):
            raise UsageError(
                f"There are {len(self.expected)} expected files for {len(outputs)} outputs "
                f"({', '.join(outputs) or 'none'}). Give --outputs one name for each file."
            )

    def find(self, file: str) -> Path:
        """An expected file is the user's own choice, so it may be anywhere."""
        inside = Path(self.folder, file)
        return next((p for p in (inside, Path(file).expanduser()) if p.is_file()), inside)
