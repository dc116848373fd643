"""capture."""

from __future__ import annotations

import os
import shutil
import tempfile
import warnings
from pathlib import Path

from msgspec.structs import replace

from kernellab._files.outputs import vacant
from kernellab._files.writing import StrPath
from kernellab._model.capture import Request, Saved, Tally
from kernellab._model.errors import UsageError
from kernellab._model.replay import Replay
from kernellab._replay.capture.guest import VARIABLE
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
            tally.saved[new] = map(scrubbed, tally.saved[new])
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


_TIMEOUT_SECONDS = 30


def scrubbed(saved: Saved) -> Saved:
    """Replays a bundle, and replaces it by a copy without the memory that its kernel does not read.

    Where that cannot be done, the bundle stays as it is, and a doubt says why.
    """
    from kernellab._replay.bundle.folder import DRAFTS, read_launch, size_of

    folder = Path(saved.folder)
    prefix, suffix = DRAFTS.split("*")
    with tempfile.TemporaryDirectory(suffix, prefix, folder.parent) as draft:
        try:
            why = "it has no outputs." if read_launch(folder)[0].fault else _scrub(folder, draft)
        except UsageError as error:
            why = str(error)
        if why:
            doubt = f"It may hold memory that its kernel does not read, since {why}"
            return replace(saved, doubts=[*saved.doubts, doubt])
        [copy] = Path(draft).iterdir()
        shutil.copymode(folder, copy)
        folder.rename(Path(draft, "raw"))
        copy.rename(folder)
    return replace(saved, nbytes=size_of(folder), is_scrubbed=True)


def _scrub(folder: Path, draft: str) -> str | None:
    from kernellab._api.replaying import run_replay

    asked = Replay(
        folder=str(folder), others=[], outputs=None, expected=[], tolerance=None, scrub=draft
    )
    [run] = run_replay(asked, False, {"timeout": _TIMEOUT_SECONDS}).runs
    if run.verdict != "right":
        first_lines = " ".join(str(run.reason).splitlines()[:2])
        return f"a test replay was '{run.verdict}'. {first_lines}"
    return None if any(Path(draft).iterdir()) else "its outputs differ from run to run."
