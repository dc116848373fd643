"""What a worker is doing, so that a crash or a hang is laid at the right door."""

from collections.abc import Callable

from msgspec import Struct


class Step(Struct, frozen=True):
    """
    Attributes:
        doing: Completes "while ...".
        index: The implementation that runs, by its place in the job; None for other work.
        fault_means: Set where a memory fault would prove the implementation wrong: how.
        is_its_code: False while the lab works on its results, which has a longer limit.
        extra: What is tried beside the verdict, such as a property. A crash costs only that.
    """

    doing: str
    index: int | None = None
    fault_means: str | None = None
    is_its_code: bool = True
    extra: str | None = None


Announce = Callable[[Step], None]
