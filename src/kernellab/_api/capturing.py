"""capture."""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from kernellab._model.capture import Request, Tally
from kernellab._model.errors import UsageError
from kernellab._model.files import StrPath, require_writable
from kernellab._replay.capture.guest import VARIABLE
from kernellab._report.captures import outcome

if TYPE_CHECKING:
    from kernellab._replay.capture.capturer import Capturer

_DEFAULT_COUNT = 100


class Capture:
    """Saves the launches of the `with` blocks that it is used in. It prints as a report."""

    _entered: Capture | None = None

    def __init__(self, request: Request) -> None:
        from kernellab._replay.capture.capturer import Capturer
        from kernellab._runtimes.cuda.intercepting import interceptor

        self._request, self._interceptor = request, interceptor()
        self._capturer: Capturer = Capturer(request, self._interceptor)

    @property
    def bundles(self) -> list[Path]:
        """The folders that have been saved, in the order of their launches."""
        return [Path(saved.folder) for saved in self._tally.saved]

    @property
    def refused(self) -> list[str]:
        """Why each launch that was chosen and not saved was not."""
        return list(self._tally.refused)

    @property
    def _tally(self) -> Tally:
        return self._capturer.tally

    def __enter__(self) -> Capture:
        if Capture._entered or VARIABLE in os.environ:
            raise UsageError("This process is being captured already. Use one capture at a time.")
        Capture._entered = self
        self._interceptor.listen(self._capturer)
        return self

    def __exit__(self, *_: object) -> None:
        self._interceptor.listen(None)
        Capture._entered = None
        tally = self._tally
        is_empty = not (tally.saved or self._request.skip)  # A later block may have its turn.
        if is_empty or tally.refused or tally.in_graphs or any(s.doubts for s in tally.saved):
            warnings.warn(repr(self), stacklevel=2)

    def __repr__(self) -> str:
        return "\n".join(outcome(self._tally, self._request))


def capture(
    out: StrPath,
    *,
    kernel: str = "",
    skip: int = 0,
    count: int = _DEFAULT_COUNT,
    whole: bool = False,
) -> Capture:
    """Saves the CUDA launches of a `with` block, each as a bundle that `replay` runs.

    Args:
        out: An empty or new folder. Each bundle is a folder in it.
        kernel: A regular expression to look for in a kernel's symbol.
        skip, count: How many launches that match to pass over, and then to save at most.
        whole: Save all of each allocation, even where a tensor shows that less is used.
    """
    return Capture(Request(out=vacant(out), kernel=kernel, skip=skip, count=count, whole=whole))


def vacant(out: StrPath) -> str:
    """Its whole path, since the program may change its own folder."""
    folder = Path(out).expanduser().absolute()
    if not os.fspath(out):
        raise UsageError("The folder for the bundles has an empty name. Name one.")
    require_writable(folder / "bundle")
    if folder.is_dir() and any(not entry.name.startswith(".") for entry in folder.iterdir()):
        raise UsageError(f"{out} is not empty. Remove it, or choose another folder.")
    return str(folder)
