"""What runs inside each Python process of a command that is being captured."""

import atexit
import os
import secrets
from pathlib import Path

import msgspec

from kernellab._files.writing import write_atomically
from kernellab._model.capture import Request, Tally
from kernellab._model.errors import Unsupported
from kernellab._toolchains.packages import missing_package

VARIABLE = "KERNELLAB_CAPTURE"
"""It names a folder that holds the request, and takes a tally from each process."""

REQUEST, TALLIES = "request.json", "*.tally"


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
            from kernellab._replay.capture.listing import Lister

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
