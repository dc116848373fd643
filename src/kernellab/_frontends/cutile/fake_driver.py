"""Takes the place of cuTile's `launch`: the kernel is compiled, and its launch recorded."""

import importlib
import io
import linecache
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

from kernellab._binaries import launch_log
from kernellab._binaries.launch_log import CompileError, NeedsGpu
from kernellab._files.tracebacks import short_path
from kernellab._frontends.cutile import MISSING_COMPILER, UPGRADE
from kernellab._frontends.cutile.signatures import signature_of
from kernellab._libraries import cutile as internals
from kernellab._libraries.cutile import tile_function
from kernellab._model.binary import Binary, Launch, Target
from kernellab._model.errors import NotInstalled, Unsupported
from kernellab._toolchains import cuobjdump
from kernellab._toolchains.cache import Products, cached, digest
from kernellab._toolchains.programs import call, identity

_VERSION_BYTES = slice(8, 10)  # Of the bytecode, after its magic number.


@contextmanager
def fake_gpu(target: Target) -> Iterator[None]:
    try:
        # Else it makes a folder that a worker, which is killed at its end, would leave behind.
        with mock.patch.dict(os.environ, CUDA_TILE_TEMP_DIR=tempfile.gettempdir()):
            importlib.import_module("cuda.tile")
    except ImportError:
        yield
        return
    with (
        internals.launch.patched(partial(_launch, target)),
        internals.native_launch.patched(partial(_launch, target)),  # Pickles look for it here.
        internals.exhaustive_search.patched(_search),
        internals.get_sm_arch.patched(lambda *_, **__: _gpu(target)),
    ):
        yield


def _gpu(target: Target) -> str:
    """cuTile always uses a GPU's own instructions, and refuses the suffix that asks for them."""
    return f"sm_{target.sm}"


def _launch(
    target: Target,
    stream: object,
    grid: Sequence[int],
    kernel: Any,
    arguments: Sequence[object],
    /,
    **_: object,
) -> None:
    """With nobody recording, it compiles and then fails, as on a GPU of another generation."""
    binary = _binary(kernel, grid, arguments, target, {})
    if not (into := launch_log.current()):
        raise NeedsGpu
    into.add(binary)


def _search(
    search_space: Sequence[Any],
    stream: object,
    grid_fn: Callable[[Any], Sequence[int]],
    kernel: Any,
    args_fn: Callable[[Any], Sequence[object]],
    hints_fn: Callable[[Any], dict[str, Any]] | None = None,
    **_: object,
) -> Any:
    """Compiles every configuration. Nothing can be timed, so the first that builds is the best."""
    import cuda.tile as ct
    from cuda.tile.tune import Measurement, TuningResult

    built, errors = [], []
    for config in search_space:
        chosen = kernel if isinstance(kernel, ct.kernel) else kernel(config)
        chosen = chosen.replace_hints(**hints_fn(config)) if hints_fn else chosen
        try:
            if into := launch_log.current():
                plain = {"config": repr(config)}
                into.add(_binary(chosen, grid_fn(config), args_fn(config), into.target, plain))
            built.append(Measurement(config=config, mean_us=0, num_samples=0, error_margin_us=0))
        except (CompileError, Unsupported) as error:
            errors.append(error)
    if not built:
        raise errors[0] if errors else ValueError("The search space is empty.")
    return TuningResult(best=built[0], successes=built, failures=[])


def _binary(
    kernel: Any,
    grid: Sequence[int],
    arguments: Sequence[object],
    target: Target,
    config: dict[str, Any],
) -> Binary:
    if target.sm < 80:
        raise Unsupported(f"cuTile does not compile for {target}. It needs sm_80 or later.")
    signature = signature_of(kernel, arguments).with_mangled_symbol(tile_function(kernel).__name__)
    stages = _stages(kernel, signature, target)
    x, y, z = [*map(int, grid), 1, 1][:3]
    block = cuobjdump.required_block(stages["cubin"]) or (1, 1, 1)
    binary = Binary(
        name=signature.symbol,
        language="cutile",
        target=target.name,
        config=config,
        stages=stages,
        launch=Launch((x, y, z), block),
    )
    return cuobjdump.completed(binary, target)


def _stages(kernel: Any, signature: Any, target: Target) -> Products:
    import cuda.tile as ct

    try:
        compiler = Path(internals.find_compiler().path)
    except FileNotFoundError:
        raise NotInstalled(MISSING_COMPILER) from None

    def export(form: str, version: str | None) -> bytes:
        return _export(kernel, signature, target, form, version)

    # To learn the newest version of bytecode that the compiler reads, cuTile would start it.
    newest = cached(
        digest("tileiras", identity(compiler), ct.__version__),
        lambda: {"version": export("tileir_bytecode", None)[_VERSION_BYTES]},
    )
    version = ".".join(map(str, newest["version"]))
    bytecode = export("tileir_bytecode", version)
    options, log = repr(internals.compiler_options.of(kernel)), launch_log.current()
    ambient = {name: value for name, value in os.environ.items() if "CUDA_TILE" in name}
    variables = sorted((ambient | (log.variables if log else {})).items())
    return cached(
        digest("cutile", identity(compiler), _gpu(target), options, variables, bytecode),
        lambda: {
            "tileirbc": bytecode,
            **_as_text(bytecode, compiler.with_name("tileirdisasm")),
            "cubin": export("cubin", version),
        },
    )


def _export(kernel: Any, signature: Any, target: Target, form: str, version: str | None) -> bytes:
    import cuda.tile as ct
    from cuda.tile.compilation import export_kernel

    file = io.BytesIO()
    with (
        tempfile.TemporaryDirectory(prefix="kernellab-") as folder,
        internals.temp_dir.patched(folder),
        internals.cache_dir.patched(None),
    ):
        try:
            export_kernel(
                *(kernel, [signature], file),
                gpu_code=_gpu(target),
                output_format=form,
                bytecode_version=version,
            )
        except ct.TileError as error:
            refusals = ct.TileUnsupportedFeatureError, ct.TileStaticAssertionError
            raise _explained(error, kernel, isinstance(error, refusals)) from None
    return file.getvalue()


def _explained(error: Any, kernel: Any, refuses: bool) -> Exception:
    code = tile_function(kernel).__code__
    filename, line = error.loc.filename or code.co_filename, error.loc.line or code.co_firstlineno
    place = f"{short_path(filename)}:{line}: {linecache.getline(filename, line).strip()}"
    text = f"{error.message.strip()[-1500:]}\nat {place}"
    if "Cannot find option named 'sm_" in text:
        return NotInstalled(f"This tileiras does not know the target. Upgrade it: {UPGRADE}")
    return Unsupported(text) if refuses else CompileError(text)


def _as_text(bytecode: bytes, disassembler: Path) -> Products:
    """The disassembler comes with tileiras from 13.4 on."""
    if not disassembler.exists():
        return {}
    with tempfile.NamedTemporaryFile(prefix="kernellab-", suffix=".tileirbc") as file:
        Path(file.name).write_bytes(bytecode)
        done = call([disassembler, file.name])
    return {} if done.returncode else {"tileir": done.stdout.encode()}
