"""Where launches go while an implementation is compiled and not run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from kernellab._model.binary import Binary, Target
from kernellab._model.errors import DeviceLimit, Unsupported


class NeedsGpu(Unsupported):
    """It cannot run on this machine, but it can be compiled."""

    cause = "needs-gpu"

    def __init__(self, message: str = "It needs an NVIDIA GPU to run.") -> None:
        super().__init__(message)


class CannotFollow(BaseException):
    """Ends a call at host code that only runs on a GPU. What was recorded until then stands."""


class CompileError(Exception):
    """A compiler refused the source. The message is whole: it has the file and the line."""


@dataclass
class LaunchLog:
    """
    Attributes:
        variables: The implementation's own environment, which no other shares a binary with.
        unseen: The operations of libraries that were called. Only a GPU shows their code.
        notes: Where a launch on a GPU would show more, or other code.
        is_read: Whether anyone will read the code. Disassembling takes as long as compiling.
    """

    target: Target
    variables: dict[str, str]
    is_read: bool = True
    binaries: list[Binary] = field(default_factory=list)
    unseen: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, binary: Binary) -> None:
        """A kernel that is launched again is kept once, with its first launch."""
        if not any((b.name, b.stages) == (binary.name, binary.stages) for b in self.binaries):
            self.binaries.append(binary)


_open: list[LaunchLog] = []


def current() -> LaunchLog | None:
    return _open[-1] if _open else None


@contextmanager
def recording(
    target: Target, variables: dict[str, str] | None = None, is_read: bool = True
) -> Iterator[LaunchLog]:
    _open.append(LaunchLog(target, variables or {}, is_read))
    try:
        yield _open[-1]
    finally:
        _open.pop()


def require_room(binary: Binary, target: Target) -> None:
    """For languages that leave it to the driver to refuse what the GPU has no room for."""
    if binary.resources and binary.resources.shared_bytes > target.shared_bytes:
        raise DeviceLimit(
            f"It needs {binary.resources.shared_bytes:,} bytes of shared memory, and {target} has "
            f"{target.shared_bytes:,}. Use smaller tiles or fewer stages."
        )


def launch(binary: Binary, target: Target) -> None:
    require_room(binary, target)
    if into := current():
        into.add(binary)
