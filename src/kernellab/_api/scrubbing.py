"""The last step of a capture: each bundle is replayed, and replaced by its scrubbed copy."""

import shutil
import tempfile
from pathlib import Path

from msgspec.structs import replace

from kernellab._api.replaying import run_replay
from kernellab._model.errors import UsageError
from kernellab._model.replay import Replay
from kernellab._replay.bundle.folder import DRAFTS, read_launch, size_of
from kernellab._replay.capture.records import Saved

_TIMEOUT_SECONDS = 30


def scrubbed(saved: Saved) -> Saved:
    """Where that cannot be done, the bundle stays as it is, and a doubt says why."""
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
    asked = Replay(
        folder=str(folder), others=[], outputs=None, expected=[], tolerance=None, scrub=draft
    )
    [run] = run_replay(asked, False, {"timeout": _TIMEOUT_SECONDS}).runs
    if run.verdict != "right":
        first_lines = " ".join(str(run.reason).splitlines()[:2])
        return f"a trial replay was '{run.verdict}'. {first_lines}"
    return None if any(Path(draft).iterdir()) else "its outputs differ from run to run."
