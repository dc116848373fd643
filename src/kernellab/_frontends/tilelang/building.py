"""From the CUDA C++ that TileLang generated to a cubin, with TileLang's own compiler and flags."""

import os
import re
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kernellab._binaries.launch_log import CompileError
from kernellab._files.tracebacks import quoted_line
from kernellab._libraries import tilelang as internals
from kernellab._model.errors import NotInstalled
from kernellab._toolchains import nvcc, nvrtc, packages, programs
from kernellab._toolchains.cache import Built, Products, cached, digest

COMPILER, _FLAGS = "tl.cuda_compiler", "tl.device_compile_flags"
_ERROR = re.compile(r"^(.+?)(?:\((\d+)\)|:(\d+):\d+): (?:\w+ )?error[^:]*: (.*)", re.MULTILINE)
_SHOWN_ERRORS = 3


def require_a_toolkit() -> None:
    """Without one, TileLang does not take CUDA for its target."""
    try:
        internals.find_toolkit()
    except RuntimeError:
        raise NotInstalled(f"TileLang needs nvcc. Install {packages.install_nvcc()}") from None


def build(source: str, target: Any, options: dict[str, Any], more: Sequence[str]) -> Products:
    """`target` and `options` are TileLang's, and `more` are flags. With NVRTC there is no PTX."""
    given = options.get(_FLAGS) or []
    flags = [*([given] if isinstance(given, str) else given), *more]
    options = options | {_FLAGS: flags}
    has_nvcc = str(options.get(COMPILER, "nvcc")) == "nvcc"
    compiler = programs.identity(Path(internals.nvcc_path())) if has_nvcc else nvrtc.identity()
    variables = [os.environ.get(name) for name in nvcc.VARIABLES]
    stated = repr([target, sorted(options.items(), key=str)])

    def with_nvcc() -> Built:
        with tempfile.TemporaryDirectory(prefix="kernellab-") as name:
            folder = Path(name).resolve()
            keeping = shlex.join(["--keep", f"--keep-dir={folder}", "-MD", "-MF", f"{folder}/d"])
            cubin = _compile(source, target, options | {_FLAGS: [*flags, keeping]})
            # The first is the source, in a file that is gone.
            _, *read = programs.prerequisites(folder / "d", Path.cwd())
            return Built({"ptx": min(folder.glob("*.ptx")).read_bytes(), "cubin": cubin}, read)

    if not has_nvcc:  # NVRTC cannot say which headers it read.
        return {"cubin": _compile(source, target, options)}
    release = internals.TILELANG.version
    key = digest("tilelang", release, compiler, variables, stated, source)
    return cached(key, with_nvcc)


def _compile(source: str, target: Any, options: dict[str, Any]) -> bytes:
    try:
        return bytes(internals.compile_device(source, target, options))
    except RuntimeError as error:
        log = str(error).rpartition(source)[2]
        told = [
            f"{message}\nat {quoted_line(file, int(line or other))}"
            for file, line, other, message in _ERROR.findall(log)[:_SHOWN_ERRORS]
        ]
        raise CompileError("\n".join(told) or log.strip()[:1500]) from None
