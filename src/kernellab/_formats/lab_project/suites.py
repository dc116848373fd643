"""A project's own pytest suites: which files concern which backend, and how they fare."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

_PLUGIN = "kernellab._formats.lab_project.plugin"
_STARTING_SECONDS = 60.0
_FINISHED = (0, 1, 5)  # pytest's: all passed, some failed, there were none.


class Outcome(msgspec.Struct, frozen=True):
    """`outcome` is "passed", "skipped", or the verdict of a failure."""

    test: str
    outcome: str
    reason: str = ""


@dataclass(frozen=True)
class Suite:
    """The files of one kernel and one backend. None stands for tests that name none."""

    kernel: str | None
    backend: str | None
    files: list[str]


def find_suites(root: Path, kernels: Collection[str], backends: Collection[str]) -> list[Suite]:
    """Goes by names, as in tests/test_add/test_triton_add.py."""
    groups: dict[tuple[str | None, str | None], list[str]] = {}
    for file in sorted({*root.glob("tests/**/test_*.py"), *root.glob("tests/**/*_test.py")}):
        path = file.relative_to(root)
        kernel = _named(path.parent.name, kernels) or _named(path.stem, kernels)
        rest = path.stem.replace(kernel, "", 1) if kernel else path.stem
        groups.setdefault((kernel, _named(rest, backends)), []).append(str(path))
    return [Suite(kernel, backend, files) for (kernel, backend), files in groups.items()]


def _named(text: str, names: Iterable[str]) -> str | None:
    found = [name for name in names if re.search(rf"(^|_){re.escape(name)}(_|$)", text, re.I)]
    return max(found, key=len, default=None)


def run_suite(
    root: Path, suite: Suite, target: str | None, timeout_s: float, flags: Sequence[str]
) -> list[Outcome]:
    """In a process of its own, since a fault on the GPU would fail every test after it."""
    with tempfile.TemporaryDirectory(prefix="kernellab-") as folder:
        log, output = Path(folder) / "log", Path(folder) / "output"
        log.touch()
        with (
            output.open("wb") as sink,
            subprocess.Popen(
                [sys.executable, "-m", _PLUGIN, log, target or "", *suite.files, *flags],
                cwd=root,
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
                start_new_session=True,
            ) as process,
        ):
            try:
                status = _wait(process, log, timeout_s)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        noted = [msgspec.json.decode(line, type=Outcome) for line in log.read_bytes().splitlines()]
        with output.open("rb") as file:
            file.seek(max(output.stat().st_size - 500, 0))
            said = file.read().decode(errors="replace").strip()
    outcomes = [outcome for outcome in noted if outcome.outcome != "started"]
    last = noted[-1].test if noted else suite.files[0]
    if status is None:
        reason = f"No answer in {timeout_s:g} s. If it is only slow, raise --timeout."
        outcomes.append(Outcome(last, "timed-out", reason))
    elif status not in _FINISHED or (status != 5 and (not noted or noted[-1].outcome == "started")):
        outcomes.append(Outcome(last, "crashed", f"pytest ended with status {status}.\n{said}"))
    return outcomes


def _wait(process: "subprocess.Popen[bytes]", log: Path, timeout_s: float) -> int | None:
    """The limit is for one test: it starts again with every line of the log."""
    size, deadline = 0, time.monotonic() + max(timeout_s, _STARTING_SECONDS)
    while time.monotonic() < deadline:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.wait(0.2)
        if log.stat().st_size != size:
            size, deadline = log.stat().st_size, time.monotonic() + timeout_s
    return None
