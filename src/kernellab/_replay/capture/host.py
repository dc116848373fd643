"""Runs a command with a guest in each of its Python processes, and gathers what they saw."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from kernellab._model.capture import Request, Tally
from kernellab._model.errors import UsageError
from kernellab._replay.bundle.folder import DRAFTS
from kernellab._replay.capture.guest import REQUEST, TALLIES, VARIABLE

_GRACE_SECONDS = 3


def run_command(command: Sequence[str], request: Request) -> tuple[int, Tally | None]:
    """The command's exit status; and a tally, unless no process of it could be watched."""
    with tempfile.TemporaryDirectory(prefix="kernellab-", ignore_cleanup_errors=True) as folder:
        Path(folder, REQUEST).write_bytes(msgspec.json.encode(request))
        paths = [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")]
        variables = {VARIABLE: folder, "PYTHONPATH": os.pathsep.join(filter(None, paths))}
        try:
            program = subprocess.Popen(command, env={**os.environ, **variables})
        except OSError as error:
            raise UsageError(f"Cannot run {command[0]}: {error.strerror}.") from None
        try:
            status = _wait(program)
        finally:
            for draft in Path(request.out).glob(DRAFTS) if request.out else ():
                shutil.rmtree(draft, ignore_errors=True)
        files = sorted(Path(folder).glob(TALLIES))
        tallies = [msgspec.json.decode(file.read_bytes(), type=Tally) for file in files]
    return status, _total(tallies) if tallies else None


def _wait(program: subprocess.Popen[bytes]) -> int:
    try:
        return program.wait()
    except KeyboardInterrupt:
        # From a terminal it has had the signal too; from `kill` it has not.
        for stronger in (signal.SIGINT, signal.SIGKILL):
            with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
                program.wait(_GRACE_SECONDS)
            program.send_signal(stronger)
        program.wait()
        return -signal.SIGINT


def _total(tallies: Iterable[Tally]) -> Tally:
    total, launches, time_ns = Tally(), Counter[str](), Counter[str]()
    for tally in tallies:
        total.saved += [saved for saved in tally.saved if saved not in total.saved]
        total.refused += [why for why in dict.fromkeys(tally.refused) if why not in total.refused]
        total.in_graphs += tally.in_graphs
        launches.update(tally.launches)
        time_ns.update(tally.time_ns)
    total.saved.sort(key=lambda saved: saved.folder)
    total.launches, total.time_ns = dict(launches), dict(time_ns)
    return total
