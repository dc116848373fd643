"""What runs inside each Python process of a command that is being captured."""

import atexit
import os
import re
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from kernellab._files.writing import write_atomically
from kernellab._model.capture import Request, Tally
from kernellab._model.errors import Unsupported
from kernellab._runtimes.cuda.callbacks import load_cupti, refusal
from kernellab._toolchains.packages import missing_package

VARIABLE = "KERNELLAB_CAPTURE"
"""It names a folder that holds the request, and takes a tally from each process."""

REQUEST, TALLIES = "request.json", "*.tally"
_BUFFER_BYTES = 1 << 20
_FLUSH_FORCED = 1


def start() -> None:
    folder, token = Path(os.environ[VARIABLE]), secrets.token_hex(4)
    if not folder.is_dir():  # This process has outlived the command.
        return
    request = msgspec.json.decode((folder / REQUEST).read_bytes(), type=Request)
    tally = Tally()

    def report() -> None:
        if folder.is_dir():
            write_atomically(folder / f"{os.getpid()}-{token}.tally", msgspec.json.encode(tally))

    atexit.register(report)
    try:
        if request.out is None:
            lister = Lister(request)
            tally = lister.tally
            atexit.register(lister.end)
        else:
            from kernellab._replay.capture.capturer import Capturer
            from kernellab._runtimes.cuda.intercepting import interceptor

            capturer = Capturer(request, report)
            tally = capturer.tally
            interceptor().listen(capturer)
    except (Unsupported, ImportError) as error:
        tally.refused.append(f"Launches could not be watched. {missing_package(error) or error}")
    report()


class Lister:
    """Counts and times the kernels of a process, those in CUDA graphs too."""

    def __init__(self, request: Request) -> None:
        from cupti import cupti

        load_cupti()
        self.tally, self._cupti = Tally(), cupti
        self._search = re.compile(request.kernel, re.IGNORECASE).search
        self._kind = cupti.ActivityKind.CONCURRENT_KERNEL
        try:
            cupti.activity_register_callbacks(lambda: (_BUFFER_BYTES, 0), self._count)
            cupti.activity_enable(self._kind)
        except Exception as error:  # cupti-python's errors share no class.
            raise refusal(error) from None

    def end(self) -> None:
        self._cupti.activity_flush_all(_FLUSH_FORCED)
        self._cupti.activity_disable(self._kind)

    def _count(self, records: Iterable[Any]) -> None:
        launches, time_ns = self.tally.launches, self.tally.time_ns
        for record in records:
            if record.kind == self._kind and self._search(name := record.name):
                start, end = int(record.start), int(record.end)
                launches[name] = launches.get(name, 0) + 1
                # A kernel that is still running at the program's end has no times.
                time_ns[name] = time_ns.get(name, 0) + (end - start if 0 < start <= end else 0)
