"""Where NVIDIA's programs are, and calling them."""

import contextlib
import ctypes
import importlib.util
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


def _package_folders(name: str) -> list[Path]:
    spec = importlib.util.find_spec(name)
    return [Path(folder) for folder in (spec and spec.submodule_search_locations) or ()]


def wheel_folders() -> list[Path]:
    """Where NVIDIA's wheels put `bin`, `lib` and `include`, the newest first.

    From CUDA 13 on they share a folder, such as `cu13`. Those of CUDA 12 have one each.
    """
    return [
        folder
        for pattern in ("cu[0-9]*", "cuda_*")
        for home in _package_folders("nvidia")
        for folder in sorted(home.glob(pattern), reverse=True)
    ]


def toolkit_folders() -> list[Path]:
    named = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    return [Path(folder) for folder in named if folder]


def triton_folders() -> list[Path]:
    """Triton brings a disassembler and CUDA's headers along."""
    return [home / "backends" / "nvidia" for home in _package_folders("triton")]


def find_cuda_program(name: str, *, wheels_first: bool = False) -> Path | None:
    """Looks on the PATH, in NVIDIA's wheels, in the CUDA toolkit and in Triton, in that order.

    What reads binaries wants `wheels_first`: they may come from a compiler in a wheel, which is
    often newer than the toolkit.
    """
    wheels = [folder / "bin" for folder in wheel_folders()]
    others = [folder / "bin" for folder in (*toolkit_folders(), *triton_folders())]
    folders = [*(wheels if wheels_first else ()), *os.get_exec_path(), *wheels, *others]
    found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    return Path(found) if found else None


def has_cuda_driver() -> bool:
    return driver_cuda_release() is not None


def driver_cuda_release() -> tuple[int, int] | None:
    """The newest CUDA that NVIDIA's driver runs, or None without one. It does not start it."""
    number = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(number))
    except OSError:
        return None
    return number.value // 1000, number.value % 1000 // 10


def identity(program: Path) -> str:
    """Changes whenever the program does, and is known without starting it."""
    status = program.stat()
    return f"{program.resolve()} {status.st_size} {status.st_mtime_ns}"


def call(
    command: Sequence[object], variables: Mapping[str, str] = {}, **options: Any
) -> subprocess.CompletedProcess[str]:
    """Without a `timeout`, its time is limited by that of the worker, which ends it too."""
    return subprocess.run(
        list(map(str, command)),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        env={**os.environ, **variables},
        **options,
    )


def call_in_group(
    command: Sequence[object], given: bytes, timeout_s: float, **variables: str
) -> tuple[int, str]:
    """The status and all the output. Whatever it started ends with it, also at TimeoutExpired."""
    with subprocess.Popen(
        list(map(str, command)),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={**os.environ, **variables},
        start_new_session=True,
    ) as process:
        try:
            output = process.communicate(given, timeout_s)[0]
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return process.returncode, output.decode(errors="replace")


def prerequisites(rule: Path, folder: Path) -> list[Path]:
    """The files that a compiler says it read, in the Makefile rule that it wrote in `folder`."""
    listed = rule.read_text(errors="replace").replace("\\\n", " ").partition(": ")[2]
    words = re.findall(r"(?:\\ |\S)+", listed)
    return [folder / re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in words]
