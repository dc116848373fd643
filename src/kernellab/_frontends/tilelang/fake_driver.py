"""TileLang on a fake GPU: it lowers as always, and each kernel gets a `Program` to launch."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from kernellab._binaries.launch_log import CompileError, NeedsGpu
from kernellab._files.tracebacks import describe_error
from kernellab._frontends.tilelang import building
from kernellab._frontends.tilelang.autotune import first_that_builds
from kernellab._frontends.tilelang.program import Program
from kernellab._libraries import tilelang as internals
from kernellab._model.binary import Target
from kernellab._model.errors import DeviceLimit, Unsupported

_EVERY_LINE = {"tl.emit_line_directives": 2}


@contextmanager
def fake_gpu(target: Target) -> Iterator[None]:
    with (
        internals.has_cache.patched(lambda _: False),  # It holds only what a real GPU loads.
        internals.resolve_backend.wrapped(partial(_resolve_backend, target)),
        internals.new_kernel.wrapped(partial(_new_kernel, target)),
        internals.declare_outputs.wrapped(_allocated_by_torch),
        internals.lower.wrapped(_lower),
        internals.device_source.patched(lambda adapter: adapter.device_kernel_source),
        internals.search.patched(first_that_builds),
    ):
        yield


def _resolve_backend(target: Target, resolve: Callable[..., Any], /, *a: Any, **k: Any) -> Any:
    if not target.sm:
        raise Unsupported(f"The lab compiles TileLang only for NVIDIA GPUs, not for {target}.")
    building.require_a_toolkit()
    return resolve(*a, **k)


def _new_kernel(
    target: Target, new: Callable[..., None], kernel: Any, /, *a: Any, **k: Any
) -> None:
    """All of TileLang's ways to call a kernel become the one that the lab can follow."""
    given = inspect.signature(new).bind(kernel, *a, **k)
    given.apply_defaults()
    named = given.arguments
    asked = named["backend_context"] or internals.resolve_backend(
        named["target"], named["target_host"], named["execution_backend"]
    )
    if asked.module.name != "cuda":
        raise NeedsGpu(f"Without a GPU, TileLang compiles for cuda, not for {asked.module.name}.")
    if (architecture := str(asked.target.attrs["arch"])).rstrip("af") != f"sm_{target.sm}":
        raise DeviceLimit(f"It asks for {architecture}. Drop that, or change --target.")
    named["backend_context"] = internals.resolve_backend(asked.target, asked.target_host, "tvm_ffi")
    named["pass_configs"] = internals.normal_options(named["pass_configs"]) | _EVERY_LINE
    if asked.execution_backend.name == "nvrtc":
        named["pass_configs"][building.COMPILER] = "nvrtc"
    try:
        new(*given.args, **given.kwargs)
    except Exception as error:
        raise CompileError(describe_error(error)) from None
    kernel.adapter.executable = Program(kernel, target)


def _allocated_by_torch(declare: Callable[..., Any], func: Any, outputs: Any, **_: object) -> Any:
    return declare(func, outputs, supports_callee_allocated_outputs=False)


def _lower(lower: Callable[..., Any], func: Any, context: Any, **options: Any) -> Any:
    """The host code is left without its kernels, which are compiled when they are launched."""
    if not options.get("enable_host_codegen"):
        return lower(func, context, **options)
    apart = {"enable_host_codegen": False, "enable_device_compile": False}
    artifact = lower(func, context, **options | apart)
    artifact.rt_mod = internals.generate_host(artifact.host_mod, context)
    return artifact
