"""Takes the place of cuTile's `launch`: the kernel is compiled, and its launch recorded."""

import io
import linecache
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

from kernellab._binaries import launch_log
from kernellab._binaries.launch_log import CompileError, NeedsGpu
from kernellab._files.tracebacks import short_path
from kernellab._frontends.cutile import MISSING_COMPILER, UPGRADE
from kernellab._frontends.cutile.signatures import signature_of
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
            import cuda.tile as ct
            from cuda.tile import _cext, _compile, tune
    except ImportError:
        yield
        return
    with ExitStack() as stack:
        for module in (ct, _cext):  # A function that was pickled looks for it in the latter.
            stack.enter_context(mock.patch.object(module, "launch", partial(_launch, target)))
        stack.enter_context(mock.patch.object(tune, "exhaustive_search", _search))
        stack.enter_context(mock.patch.object(_compile, "get_sm_arch", return_value=_gpu(target)))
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
    signature = signature_of(kernel, arguments).with_mangled_symbol(kernel._pyfunc.__name__)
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
    from cuda.tile._compile import _find_compiler_bin

    try:
        compiler = Path(_find_compiler_bin().path)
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
    options, variables = repr(kernel._compiler_options), sorted(_variables().items())
    return cached(
        digest("cutile", identity(compiler), _gpu(target), options, variables, bytecode),
        lambda: {
            "tileirbc": bytecode,
            **_as_text(bytecode, compiler.with_name("tileirdisasm")),
            "cubin": export("cubin", version),
        },
    )


def _variables() -> dict[str, str]:
    into = launch_log.current()
    ambient = {name: value for name, value in os.environ.items() if "CUDA_TILE" in name}
    return ambient | (into.variables if into else {})


def _export(kernel: Any, signature: Any, target: Target, form: str, version: str | None) -> bytes:
    import cuda.tile as ct
    from cuda.tile._cext import default_tile_context
    from cuda.tile.compilation import export_kernel

    file, config = io.BytesIO(), default_tile_context.config
    with (
        tempfile.TemporaryDirectory(prefix="kernellab-") as folder,
        mock.patch.object(config, "temp_dir", folder),
        mock.patch.object(config, "cache_dir", None),
    ):
        try:
            export_kernel(
                *(kernel, [signature], file),
                gpu_code=_gpu(target),
                output_format=form,
                bytecode_version=version,
            )
        except ct.TileError as error:
            raise _verdict(error, kernel) from None
    return file.getvalue()


def _verdict(error: Any, kernel: Any) -> Exception:
    code = kernel._pyfunc.__code__
    filename, line = error.loc.filename or code.co_filename, error.loc.line or code.co_firstlineno
    place = f"{short_path(filename)}:{line}: {linecache.getline(filename, line).strip()}"
    text = f"{error.message.strip()[-1500:]}\nat {place}"
    if "Cannot find option named 'sm_" in text:
        return NotInstalled(f"This tileiras does not know the target. Upgrade it: {UPGRADE}")
    refuses = type(error).__name__ in ("UnsupportedFeatureError", "StaticAssertionError")
    return Unsupported(text) if refuses else CompileError(text)


def _as_text(bytecode: bytes, disassembler: Path) -> Products:
    """The disassembler comes with tileiras from 13.4 on."""
    if not disassembler.exists():
        return {}
    with tempfile.NamedTemporaryFile(prefix="kernellab-", suffix=".tileirbc") as file:
        Path(file.name).write_bytes(bytecode)
        done = call([disassembler, file.name])
    return {} if done.returncode else {"tileir": done.stdout.encode()}
