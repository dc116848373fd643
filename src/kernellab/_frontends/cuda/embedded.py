"""CUDA C++ that another library would build: CuPy's raw kernels, and torch's extensions."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from kernellab._binaries.launch_log import CompileError
from kernellab._files.redirection import as_of_the_revision
from kernellab._frontends.cuda import abi
from kernellab._frontends.cuda.building import compiler_errors, flag_variables
from kernellab._model.binary import Binary, Launch, Target
from kernellab._model.errors import NotInstalled, Unsupported
from kernellab._toolchains import cuobjdump, nvcc, nvrtc, packages
from kernellab._toolchains.cache import Built, Products, cached, digest

_MISSING_HEADER = re.compile(r'open source file "(.+?)"|fatal error: (\S+): No such file')
_ARCHITECTURE_FLAG = re.compile(r"--?(gencode|generate-code|arch|gpu-architecture|code)\b|arch=")


def with_nvrtc(text: str, path: Path, name: str, flags: Sequence[str], target: Target) -> Products:
    """Its PTX names the kernel's symbol, for `abi.entry_symbol`."""
    if not nvrtc.identity():
        raise NotInstalled(f"It needs NVRTC. Install it: {packages.install_nvrtc()}")
    return _built(nvrtc.compile_source, text, abi.probe(name, True), path, flags, target)


def with_nvcc(text: str, path: Path, flags: Sequence[str], target: Target) -> Products:
    def compile_source(text: str, path: Path, architecture: str, flags: Sequence[str]) -> Built:
        return nvcc.compile_source(text, path, architecture, False, flags)

    return _built(compile_source, text, "", path, flags, target)


def _built(
    compile_source: Callable[[str, Path, str, Sequence[str]], Built],
    text: str,
    probe: str,
    path: Path,
    flags: Sequence[str],
    target: Target,
) -> Products:
    """The target takes the place of the architectures in the flags."""
    if not target.sm:
        raise Unsupported(f"CUDA C++ does not compile for {target}.")
    flags = list(map(as_of_the_revision, flags))
    is_specific = any(f"_{target.sm}a" in flag for flag in flags)
    architecture = f"sm_{target.sm}{'a' * is_specific}"
    flags = [word for flag in flags for word in (flag.split() if flag[:2] != "-I" else [flag])]
    flags = [f for f in flags if not (_ARCHITECTURE_FLAG.match(f) or re.match(r"sm_\d", f))]

    def compile_it() -> Built:
        try:
            return compile_source(f'#line 1 "{path}"\n{text}\n{probe}', path, architecture, flags)
        except CompileError as error:
            if missing := _MISSING_HEADER.search(str(error)):
                header = missing[1] or missing[2]
                raise NotInstalled(f"It needs the header {header}, which is not here.") from None
            raise compiler_errors(str(error), {str(path.resolve()): text}) from None

    if probe and "#include" in text:  # NVRTC cannot say which headers it read.
        return compile_it().products
    # Flags, and inline sources, may name headers from the current folder.
    compilers = nvrtc.identity(), nvcc.identity(), flag_variables(), bytes(Path.cwd())
    key = digest("embedded", compilers, architecture, flags, str(path), text, probe)
    return cached(key, compile_it)


def binary_of(products: Products, symbol: str, launch: Launch | None, target: Target) -> Binary:
    stages = {stage: products[stage] for stage in ("ptx", "cubin")}
    bare = Binary(name=symbol, language="cuda", target=target.name, stages=stages, launch=launch)
    return cuobjdump.completed(bare, target)
