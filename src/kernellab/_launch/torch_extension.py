"""`torch.utils.cpp_extension` on a fake GPU: a call compiles the extension's CUDA sources.

Its C++ host code cannot run, so every kernel in the sources is recorded, and the call ends there.
"""

import inspect
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from kernellab._binaries import launch_log
from kernellab._binaries.launch_log import CannotFollow, NeedsGpu
from kernellab._files.after_import import after_import
from kernellab._files.reading import read_text
from kernellab._frontends.cuda import embedded
from kernellab._frontends.cuda.source import MAX_FILE_BYTES
from kernellab._libraries import wrapped
from kernellab._libraries.torch import extension_nvcc_flags

_MODULE = "torch.utils.cpp_extension"
_IMPLICIT_HEADERS = ("torch/types.h", "cuda.h", "cuda_runtime.h")
_NOTE = (
    "These are all the kernels of its extension. Its C++ cannot run without a GPU, so their "
    "launches, and whatever follows the call, are unknown."
)


@dataclass(frozen=True)
class _Extension:
    _sources: dict[Path, str]
    _flags: Sequence[str]

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if name.startswith("__"):
            raise AttributeError(name)
        return self._call

    def _call(self, *_: object, **__: object) -> NoReturn:
        if not (into := launch_log.current()):
            raise NeedsGpu("It calls a CUDA extension as it loads, which needs a GPU.")
        for path, text in self._sources.items():
            products = embedded.with_nvcc(text, path, self._flags, into.target)
            for symbol in re.findall(
                r"\.entry ([\w$]+)\(", products["ptx"].decode(errors="replace")
            ):
                into.add(embedded.binary_of(products, symbol, None, into.target))
        into.notes.append(_NOTE)
        raise CannotFollow


def _listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | Path) else list(given or ())


def _cuda_sources(given: dict[str, Any]) -> dict[Path, str]:
    if text := "\n".join(_listed(given.get("cuda_sources"))):
        return {Path("cuda_sources"): text}
    paths = (Path(name).resolve() for name in _listed(given.get("sources")))
    return {
        path: read_text(path, MAX_FILE_BYTES, "replace") for path in paths if path.suffix == ".cu"
    }


def _load(module: ModuleType, real: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(real).bind(*args, **kwargs).arguments
    if not (sources := _cuda_sources(given)):
        return real(*args, **kwargs)
    if not given.get("is_python_module", True):  # Only a real build registers its operators.
        try:
            return real(*args, **kwargs)
        except OSError as error:
            raise NeedsGpu(f"Its extension needs a CUDA build of torch. {error}") from None
    folders = [*_listed(given.get("extra_include_paths")), *module.include_paths()]
    flags = [f"-I{Path(each).absolute()}" for each in (*folders, sysconfig.get_path("include"))]
    flags += [*extension_nvcc_flags.get(), f"-DTORCH_EXTENSION_NAME={given['name']}"]
    # A build of torch without CUDA lacks the header that this leaves out.
    flags += ["-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE"]
    if "cuda_sources" in given and not given.get("no_implicit_headers"):
        flags += [f"--pre-include={header}" for header in _IMPLICIT_HEADERS]
    return _Extension(sources, [*flags, *_listed(given.get("extra_cuda_cflags"))])


@contextmanager
def _patched() -> Iterator[None]:
    module = sys.modules[_MODULE]
    with ExitStack() as stack:
        for name in ("load", "load_inline"):
            stack.enter_context(wrapped(module, name, partial(_load, module)))
        yield


def fake_extensions() -> AbstractContextManager[None]:
    """Inside, `load` and `load_inline` build nothing if they are given CUDA sources."""
    return after_import(_MODULE, _patched)
