"""Sets an implementation's own environment variables, or refuses those that would do nothing."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NoReturn
from unittest import mock

from kernellab._check.failures import Refused
from kernellab._files.after_import import after_import
from kernellab._files.imports import ImportScope
from kernellab._files.redirection import as_of_the_revision
from kernellab._frontends.cutile.environment import kernels_of_its_own, launches_wrapped
from kernellab._frontends.triton.environment import builds_of_its_own
from kernellab._libraries import cutile, tilelang, torch, triton
from kernellab._model.errors import UsageError
from kernellab._model.problem import Impl, name_of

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
    "the dynamic loader": r"LD_PRELOAD",
    "Numba": r"NUMBA_.*",
    "JAX": r"(JAX|XLA)_.*",
    "CuPy": r"CUPY_.*",
}
"""By who reads them: at import, at first use, or for a kernel that it then keeps."""

_FIND_A_COMPILER = r"PATH|CUDA_HOME|CUDA_PATH"
_FOR_CPP = rf"{_FIND_A_COMPILER}|NVCC_.*|CC|CXX|CPATH|C(PLUS)?_INCLUDE_PATH|TORCH_CUDA_ARCH_LIST"
_FOR_TRITON = (
    r"(TRITON|PTXAS|LLVM|MLIR|NVPTX|AMDGCN)_.*|DISABLE_(MMA_V\d|(LLVM|PTXAS)_OPT|FAST_REDUCTION)"
)
_EXTENSION = "the build of a torch extension"
_BUILT_ONCE = [
    (torch.run_inductors_graph, f"{_FOR_TRITON}|{_FOR_CPP}", "torch.compile"),
    (torch.build_extension, _FOR_CPP, _EXTENSION),
    (triton.compiled_launcher, _FOR_TRITON, "a host function that keeps its compiled kernel"),
    (tilelang.run_kernel, _FOR_CPP, "TileLang"),
]
"""Calls that reuse a binary whatever these variables say, and whose calls they are."""


def require_effective(
    env: Mapping[str, object], imports: ImportScope, read_once: Mapping[str, str]
) -> None:
    """`read_once` has the variables whose values the user's code keeps, and where it reads them."""
    for name in _changed(env):
        if imports.keeps(name):
            _refuse(name, "its file")
        if name in read_once:
            _refuse(name, read_once[name])
        for reader, pattern in _READ_ONCE.items():
            if re.fullmatch(pattern, name):
                _refuse(name, reader)


@contextmanager
def variables_set(env: Mapping[str, object], has_extension: bool = False) -> Iterator[None]:
    """With `has_extension`, the code may call one that torch has built already."""
    variables = {name: as_of_the_revision(str(value)) for name, value in env.items()}

    def refusal(pattern: str, reader: str) -> Callable[..., NoReturn] | None:
        name = next((name for name in _changed(variables) if re.fullmatch(pattern, name)), None)
        return (lambda *_, **__: _refuse(name, reader)) if name else None

    if has_extension and (refuse := refusal(_FOR_CPP, _EXTENSION)):
        refuse()
    with ExitStack() as stack:
        for_cutile = partial(_for_cutile, variables, refusal(_FIND_A_COMPILER, "cuTile"))
        stack.enter_context(after_import(cutile.launch.module, for_cutile))
        for call, pattern, reader in _BUILT_ONCE:
            if refuse := refusal(pattern, reader):
                stack.enter_context(after_import(call.module, partial(call.patched, refuse)))
        stack.enter_context(mock.patch.dict(os.environ, variables))
        stack.enter_context(builds_of_its_own(variables))
        yield


def require_none(impl: object, command: str) -> None:
    """For a command that makes its calls within the user's program, where nothing is kept apart."""
    if isinstance(impl, Impl) and (changed := _changed(impl.env or {})):
        raise UsageError(
            f"{command} cannot apply the `env` of {impl.name or name_of(impl.fn)}. Set "
            f"{changed[0]} before the program starts, and leave `env` out."
        )


@contextmanager
def _for_cutile(
    variables: Mapping[str, str], refuse: Callable[..., NoReturn] | None
) -> Iterator[None]:
    with kernels_of_its_own(variables), ExitStack() as stack:
        if refuse:
            stack.enter_context(launches_wrapped(refuse))
            stack.enter_context(cutile.find_compiler.patched(refuse))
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
