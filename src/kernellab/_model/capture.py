"""What is asked of a capture, and what it reports."""

import re

from msgspec import Struct, field

from kernellab._model.errors import UsageError

MAX_COUNT = 1000


class Request(Struct, frozen=True, kw_only=True):
    """
    Attributes:
        out: The folder that bundles go to; None where kernels are only listed.
        kernel: A regular expression that is looked for in a kernel's symbol, in either case.
        skip, count: Of the launches that match.
        whole: Whether to save all of each allocation, even where a tensor shows less.
        remark: Kept in each bundle.
    """

    out: str | None
    kernel: str = ""
    skip: int = 0
    count: int = 1
    whole: bool = False
    remark: str | None = None

    def __post_init__(self) -> None:
        try:
            re.compile(self.kernel)
        except (re.error, TypeError, RecursionError, OverflowError) as error:
            raise UsageError(
                f"kernel must be a regular expression, and {self.kernel!r} is none: {error}. "
                "Write a part of the name, such as softmax or 'gemm|nvjet'."
            ) from None
        if not isinstance(self.skip, int) or not 0 <= self.skip < 2**63:
            raise UsageError("skip must be a whole number from 0 up.")
        if not isinstance(self.count, int) or not 1 <= self.count <= MAX_COUNT:
            raise UsageError(f"count must be a whole number from 1 to {MAX_COUNT:,}.")


class Saved(Struct, frozen=True):
    folder: str
    nbytes: int
    doubts: list[str]
    is_scrubbed: bool = False


class Tally(Struct):
    """What one process saw.

    Attributes:
        refused: Why each launch that was chosen and not saved was not.
        launches: By symbol, as long as the capture still waited for one.
        time_ns: By symbol, where kernels are listed.
        in_graphs: Launches that match, and went into a CUDA graph instead of running.
    """

    saved: list[Saved] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    launches: dict[str, int] = field(default_factory=dict)
    time_ns: dict[str, int] = field(default_factory=dict)
    in_graphs: int = 0
