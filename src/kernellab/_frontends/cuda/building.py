"""A .cu file to a program: by NVRTC, or by nvcc where it has host code."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from platform import machine

from kernellab._binaries.launch_log import CompileError
from kernellab._files.tracebacks import short_path
from kernellab._frontends.cuda import abi
from kernellab._frontends.cuda.source import Source, stem
from kernellab._model.binary import Target
from kernellab._model.errors import NotInstalled, Unsupported, UsageError, suggest
from kernellab._toolchains import nvcc, nvrtc, packages
from kernellab._toolchains.cache import Built, Products, cached, digest
from kernellab._toolchains.portable import portable

_HOST_CODE = re.compile(
    r"cannot open source file|could not open source file|host (function|variable)s? (are|is) not"
    r"|considered (a )?host|without execution space annotations",
    re.IGNORECASE,
)
_MESSAGE = re.compile(r"^(.+?)(?:\((\d+)\)|:(\d+):\d+): (?:\w+ )?error(?: #[\w-]+)?: (.*)", re.M)
_OTHER_TARGET = re.compile(r"(supported on|requires) \.target|Unsupported gpu|value for --gpu")
_SHOWN_ERRORS = 3


@dataclass(frozen=True)
class Program:
    """
    Attributes:
        symbol: The kernel's, or None where the name is that of a host function.
        stages: "ptx" and "cubin".
        library: For a host function, the shared library that has it.
    """

    name: str
    symbol: str | None
    parameters: list[abi.Parameter]
    stages: Products
    library: bytes | None


def build(path: Path, name: str | None, target: Target, as_kernel: bool) -> Program:
    """Without `as_kernel`, the name is that of a host function, which launches kernels itself."""
    if not target.sm:
        raise Unsupported(f"CUDA C++ does not compile for {target}.")
    source = Source.read(path)
    name, shown = name or source.only_kernel(), short_path(str(path))
    if not re.fullmatch(r"[\w:]+(<[^;{}\n]*>)?", name) or not source.mentions(name):
        raise UsageError(f"{shown} has no kernel '{name}'. {suggest(stem(name), source.kernels())}")
    if not as_kernel and stem(name) in source.kernels():
        raise UsageError(
            f"Say how to launch {name} of {shown}, such as: --grid 'cdiv(n, 256)' --block 256."
        )
    text = f'#line 1 "{path}"\n{source.text}\n{abi.probe(name, as_kernel)}'
    # A launch on the GPU uses its own instructions, such as Hopper's wgmma.
    architecture = f"sm_{target.sm}{'a' if target.sm >= 90 else ''}"

    def compile_it() -> Built:
        try:
            return _compiled(source, text, architecture, as_kernel)
        except CompileError as error:
            raise _explained(str(error), source, name) from None

    folders = list(map(bytes, nvcc.include_folders()))  # They may be relative.
    compilers = nvrtc.identity(), nvcc.identity()
    key = digest("cuda", compilers, architecture, flag_variables(), folders, text, source.contents)
    flags = [os.environ.get(variable) for variable in nvcc.FLAG_VARIABLES]
    recipe = digest(architecture, machine(), flags, name, as_kernel, [*source.contents.values()])
    products = (
        portable(path, recipe, lambda: cached(key, compile_it))
        if source.is_complete
        else compile_it().products
    )
    ptx = products["ptx"].decode(errors="replace")
    symbol = abi.entry_symbol(ptx)
    if as_kernel and symbol is None:
        raise UsageError(
            f"{name} of {shown} is no __global__ function. "
            "For a host function, leave out the grid and the block."
        )
    parameters = abi.parameters(ptx, source.parameter_names(name))
    stages = {stage: products[stage] for stage in ("ptx", "cubin")}
    return Program(name, symbol, parameters, stages, products.get("library"))


def flag_variables() -> tuple[str, ...]:
    """All of the environment that changes what is built."""
    return tuple(os.environ.get(name, "") for name in nvcc.VARIABLES)


def _compiled(source: Source, text: str, architecture: str, as_kernel: bool) -> Built:
    asks_for_nvcc = any(os.environ.get(name) for name in nvcc.FLAG_VARIABLES)
    suits_nvrtc = as_kernel and not asks_for_nvcc and "<<<" not in source.code
    if suits_nvrtc and not nvrtc.identity() and not nvcc.identity():
        raise NotInstalled(f"It needs NVRTC. Install it: {packages.install_nvrtc()}")
    if suits_nvrtc and nvrtc.identity():
        try:
            return nvrtc.compile_source(text, source.path, architecture)
        except CompileError as error:
            if not _HOST_CODE.search(str(error)):
                raise
    return nvcc.compile_source(text, source.path, architecture, library=not as_kernel)


def _explained(log: str, source: Source, name: str) -> Exception:
    errors = _errors(log)
    own = [error for error in errors if error[0] != "kernellab"]
    if errors and not own:
        return UsageError(
            f"'{name}' does not name one function of {short_path(str(source.path))}: "
            f"{errors[0][2].rstrip('.')}. Give its namespace and its template's arguments, "
            f"as in space::{stem(name)}<float>."
        )
    if _OTHER_TARGET.search(log):
        said = log.strip().splitlines()[0].rpartition(": ")[2]
        is_unknown = ".target" not in log
        return Unsupported(said + ". This target needs a later NVRTC or nvcc." * is_unknown)
    return compiler_errors(log, source.contents)


def _errors(log: str) -> list[tuple[str, int, str]]:
    return [(file, int(a or b), message) for file, a, b, message in _MESSAGE.findall(log)]


def compiler_errors(log: str, contents: Mapping[str, str]) -> CompileError:
    """The first few, each with its line from the `contents` of the files."""
    told = []
    for file, line, message in [e for e in _errors(log) if e[0] != "kernellab"][:_SHOWN_ERRORS]:
        lines = contents.get(str(Path(file).resolve()), "").splitlines()
        quoted = "".join(f": {text.strip()}" for text in lines[line - 1 : line])
        told.append(f"{message}\nat {short_path(file)}:{line}{quoted}")
    return CompileError("\n".join(told) or log.strip()[-1500:])
