"""CuTe DSL on a fake GPU: it compiles as always, and its host code launches into a log."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock

from kernellab._binaries import launch_log
from kernellab._binaries.fake_dlpack import exportable
from kernellab._binaries.launch_log import NeedsGpu
from kernellab._frontends.cute.errors import explaining
from kernellab._frontends.cute.fake_runtime import FakeRuntime
from kernellab._libraries import cute as internals
from kernellab._model.binary import Binary, Target
from kernellab._model.errors import DeviceLimit, Unsupported
from kernellab._toolchains import cuobjdump
from kernellab._toolchains.packages import is_installed

# Libraries that keep compiled functions in files would mix the fake GPU's with a real one's.
_WITHOUT_FILE_CACHES = {"QUACK_CACHE_ENABLED": "0", "FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED": "0"}


@contextmanager
def fake_gpu(target: Target) -> Iterator[None]:
    runtime, has_ffi = FakeRuntime(target), is_installed("tvm_ffi")
    architecture = f"sm_{target.sm or 90}{'a' * (not 0 < target.sm < 90)}"
    with ExitStack() as stack:
        patch = stack.enter_context
        patch(mock.patch.dict(os.environ, _WITHOUT_FILE_CACHES))
        patch(internals.architecture.patched(property(lambda _: architecture, _nothing, _nothing)))
        patch(internals.prepare.wrapped(partial(_prepare, target)))
        patch(internals.trace.wrapped(partial(_trace, target)))
        patch(internals.build.wrapped(partial(_build, runtime)))
        patch(internals.wrap_tensor.wrapped(_wrap_tensor))
        patch(internals.device_count.patched(1))
        patch(internals.unload.patched(_nothing))
        patch(internals.run.wrapped(partial(_run, runtime)))
        for call in internals.FFI_CALLS if has_ffi else ():
            patch(call.wrapped(partial(_run_through_ffi, runtime)))
        for export in (*internals.EXPORTS, *(internals.FFI_EXPORTS if has_ffi else ())):
            patch(export.patched(partial(_refuse, "exports a compiled function")))
        patch(internals.load_module.patched(partial(_refuse, "loads a compiled function")))
        patch(internals.open_hardware.patched(_nothing))
        patch(internals.sm_count.patched(lambda _: target.sms))
        patch(internals.active_clusters.patched(staticmethod(partial(_active_clusters, target))))
        patch(internals.l2_bytes.patched(partial(_refuse, "asks for the size of L2")))
        yield


def _nothing(*_: object, **__: object) -> None:
    return None


def _refuse(what: str, *_: object, **__: object) -> NoReturn:
    raise NeedsGpu(f"It {what}, which CuTe DSL cannot do on a fake GPU. Compile it on a real one.")


def _active_clusters(target: Target, cluster_size: int, stream: object = None) -> int:
    """A real GPU may hold fewer of more than two blocks, by how its SMs are grouped."""
    return target.sms // cluster_size


def _prepare(target: Target, prepare: Callable[..., Any], dsl: Any, /, *a: Any, **k: Any) -> Any:
    if not target.sm:
        raise Unsupported(f"CuTe DSL does not compile for {target}.")
    dsl.envar.lineinfo = dsl.envar.disable_file_caching = True
    dsl.envar.compiler_backend = "legacy"  # The other one links where the lab cannot step in.
    return prepare(dsl, *a, **k)


def _trace(target: Target, trace: Callable[..., Any], dsl: Any, /, *a: Any, **k: Any) -> Any:
    asked = dsl.get_arch_enum()
    if (asked.major, asked.minor) != divmod(target.sm, 10):
        raise DeviceLimit(f"It asks for --gpu-arch {asked.name}. Drop that, or change --target.")
    with explaining():
        return trace(dsl, *a, **k)


def _build(
    runtime: FakeRuntime, build: Callable[..., Any], dsl: Any, module: Any, /, *a: Any, **k: Any
) -> Any:
    options, traced = dsl.compile_options, module.operation.get_asm(enable_debug_info=True)

    def link(inner: Callable[..., Any], compiler: Any, lowered: Any, *a: Any, **k: Any) -> Any:
        files = {"ptx": options.full_ptx_path, "cubin": options.full_cubin_path}
        stages = {name: Path(file).read_bytes() for name, file in files.items() if dsl.num_kernels}
        runtime.link(lowered, {"mlir": traced.encode(), **stages})
        return inner(compiler, lowered, *a, **k)

    with tempfile.TemporaryDirectory(prefix="kernellab-") as folder, internals.link.wrapped(link):
        options.options[internals.dump_folder.get()].value = folder
        for keep in (internals.keep_ptx, internals.keep_cubin):
            options.options[keep.get()].value = True
        options.apply_envar_settings(dsl.envar, "kernel")
        with explaining():
            return build(dsl, module, *a, **k)


def _wrap_tensor(wrap: Callable[..., None], self: object, tensor: Any, *a: Any, **k: Any) -> None:
    wrap(self, exportable(tensor), *a, **k)


def _run_through_ffi(
    runtime: FakeRuntime, call: Callable[..., Any], function: object, /, *a: Any, **k: Any
) -> Any:
    return _run(runtime, call, function, *exportable(a), **exportable(k))


def _run(runtime: FakeRuntime, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    runtime.launched.clear()
    runtime.refused.clear()
    try:
        returned = run(*args, **kwargs)
    finally:
        if runtime.refused:
            _refuse(f"calls {runtime.refused[0]}")
    target = runtime.target
    for name, stages, launch in runtime.launched:
        bare = Binary(name=name, language="cute", target=target.name, stages=stages, launch=launch)
        launch_log.launch(cuobjdump.completed(bare, target), target)
    return returned
