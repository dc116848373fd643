"""capture."""

from __future__ import annotations

import os
import warnings
from pathlib import Path

from kernellab._files.writing import StrPath, require_writable
from kernellab._model.errors import UsageError
from kernellab._replay.capture.guest import VARIABLE
from kernellab._replay.capture.records import Request, Saved, Tally
from kernellab._report.captures import outcome

_DEFAULT_COUNT = 100


class Capture:
    """Saves the launches of the `with` blocks that it is used in. It prints as a report."""

    _is_entered = False

    def __init__(self, request: Request, scrub: bool) -> None:
        from kernellab._replay.capture.capturer import Capturer

        self._request, self._scrub, self._capturer = request, scrub, Capturer(request)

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
        from kernellab._runtimes.cuda.intercepting import interceptor

        if Capture._is_entered or VARIABLE in os.environ:
            raise UsageError("This process is being captured already. Use one capture at a time.")
        self._earlier = len(self._tally.saved)
        self._interceptor = interceptor()
        self._interceptor.listen(self._capturer)
        Capture._is_entered = True
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._interceptor.listen(None)
        Capture._is_entered = False
        tally, new = self._tally, slice(self._earlier, None)
        if self._scrub and error_type is not KeyboardInterrupt:
            tally.saved[new] = scrub_all(tally.saved[new])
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
    scrub: bool = True,
) -> Capture:
    """Saves the CUDA launches of a `with` block, each as a bundle that `replay` runs.

    Args:
        out: An empty or new folder. Each bundle is a folder in it.
        kernel: A regular expression to look for in a kernel's symbol.
        skip, count: How many launches that match to pass over, and then to save at most.
        whole: Save all of each allocation, even where a tensor shows that less is used.
        scrub: At the block's end, replay each new bundle in a worker, and put zeros in the place
            of the memory that its kernel does not read.
    """
    request = Request(out=vacant(out), kernel=kernel, skip=skip, count=count, whole=whole)
    return Capture(request, scrub)


def scrub_all(bundles: list[Saved]) -> list[Saved]:
    if not bundles:
        return []
    from kernellab._api.scrubbing import scrubbed

    return [scrubbed(saved) for saved in bundles]


def vacant(out: StrPath) -> str:
    """Its whole path, since the program may change its own folder."""
    folder = Path(out).expanduser().absolute()
    if not os.fspath(out):
        raise UsageError("The folder for the bundles has an empty name. Name one.")
    require_writable(folder / "bundle")
    if folder.is_dir() and any(not entry.name.startswith(".") for entry in folder.iterdir()):
        raise UsageError(f"{out} is not empty. Remove it, or choose another folder.")
    return str(folder)
