"""Sets an implementation's own environment variables, or refuses those that would do nothing."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import NoReturn
from unittest import mock

from kernellab._check.failures import Refused
from kernellab._files.after_import import after_import
from kernellab._files.redirection import as_of_the_revision
from kernellab._frontends.cutile.environment import kernels_of_its_own
from kernellab._frontends.triton.environment import builds_of_its_own
from kernellab._libraries import cutile

_READ_ONCE = {
    "cuTile": r"(EXPERIMENTAL_)?CUDA_TILE_.*",
    "CuTe DSL": r"CUTE_DSL_.*",
    "Helion": r"HELION_.*",
    "TileLang": r"TILELANG_.*",
    "Triton": r"TRITON_INTERPRET",
    "torch": r"(?!TORCH_(CUDA_ARCH_LIST|EXTENSIONS_DIR)$)(PY)?TORCH(INDUCTOR|DYNAMO)?_.*|ATEN_.*",
    "CUDA": r"CUDA_(VISIBLE_DEVICES|LAUNCH_BLOCKING|(DEVICE|MODULE|CACHE|FORCE|DISABLE)_.*)"
    r"|NVIDIA_TF32_OVERRIDE|(CUBLAS(LT)?|CUDNN)_.*",
    "a CPU library": r"(OMP|MKL|OPENBLAS|ONEDNN|DNNL)_.*",
    "Numba": r"NUMBA_.*",
    "JAX": r"(JAX|XLA)_.*",
    "CuPy": r"CUPY_.*",
}
"""By who reads them: at import, at first use, or for a kernel that it then keeps."""

_FIND_CUTILES_COMPILER = ("PATH", "CUDA_HOME", "CUDA_PATH")


def require_effective(env: Mapping[str, object], read_at_import: Collection[str]) -> None:
    for name in _changed(env):
        # A file reads a list in order to extend it, and a program that it starts reads that again.
        if name in read_at_import and not name.endswith(("PATH", "FLAGS")):
            _refuse(name, "its file")
        for reader, pattern in _READ_ONCE.items():
            if re.fullmatch(pattern, name):
                _refuse(name, reader)


@contextmanager
def variables_set(env: Mapping[str, object]) -> Iterator[None]:
    variables = {name: as_of_the_revision(str(value)) for name, value in env.items()}
    with ExitStack() as stack:
        stack.enter_context(
            after_import(cutile.launch.module, lambda: kernels_of_its_own(variables))
        )
        too_late = [name for name in _changed(variables) if name in _FIND_CUTILES_COMPILER]
        if too_late and cutile.launch.is_loaded:
            refuse = lambda *_, **__: _refuse(too_late[0], "cuTile")  # noqa: E731
            stack.enter_context(cutile.launch.patched(refuse))
        stack.enter_context(mock.patch.dict(os.environ, variables))
        stack.enter_context(builds_of_its_own(variables))
        yield


def _changed(env: Mapping[str, object]) -> list[str]:
    return [name for name, value in env.items() if os.environ.get(name) != str(value)]


def _refuse(name: str, reader: str) -> NoReturn:
    raise Refused(
        f"Its `env` sets {name}, which {reader} reads only once in a process, so it would have no "
        f"effect. Set it for the whole command, as in {name}=... kernellab bench, and use "
        "`kernellab compare` on the two results.",
        "other",
    )
