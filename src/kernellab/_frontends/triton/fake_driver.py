"""A driver for Triton with no GPU behind it: kernels compile, and their launches are recorded."""

import inspect
import linecache
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from kernellab._binaries import launch_log
from kernellab._binaries.launch_log import CompileError, LaunchLog
from kernellab._files.tracebacks import short_path
from kernellab._libraries import triton as internals
from kernellab._model.binary import Binary, Launch, Resources, Target
from kernellab._model.errors import NotInstalled
from kernellab._toolchains import cuobjdump
from kernellab._toolchains.cache import builds_folder
from kernellab._toolchains.programs import call

_STAGES = ("ttir", "ttgir", "llir", "ptx", "cubin", "amdgcn", "hsaco")


class FakeDriver:
    """Answers what host functions commonly ask, of the driver itself or of its `utils`."""

    def __init__(self, target: Target, device: str) -> None:
        self._target, self._device, self.utils = target, device, self

    def get_current_target(self) -> Any:
        target = self._target
        backend, architecture = ("cuda", target.sm) if target.sm else ("hip", target.name)
        return internals.gpu_target(backend, architecture, target.warp_size)

    def get_current_device(self) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return torch.device(self._device)

    def get_device_properties(self, device: object) -> dict[str, Any]:
        return {
            "max_shared_mem": self._target.shared_bytes,
            "max_num_regs": 65_536,
            "multiprocessor_count": self._target.sms,
            "warpSize": self._target.warp_size,
        }


class _CompilingDriver(FakeDriver):
    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_benchmarker(self) -> Callable[..., list[float]]:
        def all_alike(call: Callable[[], object], **_: object) -> list[float]:
            call()
            return [1.0, 1.0, 1.0]

        return all_alike

    def launcher_cls(self, source: object, metadata: object) -> None:
        """Nothing is launched: `_recorder` takes the launcher's place."""

    def get_device_properties(self, device: object) -> dict[str, Any]:
        threads = self._target.warps * self._target.warp_size
        of_amd = {"max_threads_per_sm": threads, "arch": self._target.name}
        return super().get_device_properties(device) | of_amd

    def load_binary(self, name: str, code: bytes, *_: object) -> tuple[object, ...]:
        """Host functions size their grids by the registers, so those must be the real ones."""
        if not self._target.sm:
            return object(), 0, 1, 0, 1024
        usage = cuobjdump.usages(code)[name]
        return object(), 0, usage.registers, usage.spill_bytes // 4, 1024

    def unload_module(self, module: object) -> None:
        """Nothing was loaded."""


@contextmanager
def fake_gpu(target: Target) -> Iterator[None]:
    """Kernels keep what they learn of the GPU, so a process can fake only one target."""
    # Triton 3.4's kernels call the compiler themselves, with their source.
    is_method = internals.jit_compile.exists()

    def compile_or_explain(inner: Callable[..., Any], kernel: Any, *args: Any, **kw: Any) -> Any:
        if not is_method and not target.sm:
            _require_rocms_linker()
        try:
            return inner(kernel, *args, **kw)
        except Exception as error:
            if isinstance(error, internals.static_assertion.get()):
                raise
            if isinstance(error, internals.ptxas_error.get()):
                _require_an_assembler_for(target)
            raise CompileError(_explained(error, kernel if is_method else kernel.fn)) from None

    internals.set_driver(_CompilingDriver(target, "cuda:0"))
    compiler = internals.jit_compile if is_method else internals.compile_source
    run = property(_recorder, lambda kernel, launcher: None)  # Triton 3.4 assigns it.
    with internals.compiled_run.patched(run), compiler.wrapped(compile_or_explain):
        yield


def _require_an_assembler_for(target: Target) -> None:
    from triton import __version__, knobs

    has_its_own = target.sm >= 100 and internals.blackwell_ptxas.exists()
    ptxas = internals.blackwell_ptxas.get() if has_its_own else knobs.nvidia.ptxas
    if f"sm_{target.sm}" not in call([ptxas.path, "--help"]).stdout:
        raise NotInstalled(f"Triton {__version__} does not know {target}. It needs a later one.")


def _require_rocms_linker() -> None:
    find = internals.find_rocm_linker.get()
    try:
        find()
    except Exception:  # It raises no class of its own.
        raise NotInstalled(
            "Compiling for AMD GPUs needs Triton 3.5 or later, or ld.lld in TRITON_HIP_LLD_PATH."
        ) from None


@contextmanager
def in_the_labs_cache() -> Iterator[None]:
    """Inside, Triton keeps its binaries with the lab's other builds, if that can be written."""
    from triton import knobs

    with knobs.cache.scope():
        with suppress(OSError):
            (folder := builds_folder() / "triton").mkdir(parents=True, exist_ok=True)
            knobs.cache.dir = str(folder)
        yield


def _recorder(kernel: Any) -> Callable[..., None]:
    internals.compiled_load(kernel)  # It refuses what the GPU has no room for.

    def record(x: int, y: int, z: int, *_: object) -> None:
        if into := launch_log.current():
            into.add(binary_of(kernel, (int(x), int(y), int(z)), into))

    return record


def binary_of(kernel: Any, grid: tuple[int, int, int], into: LaunchLog) -> Binary:
    metadata, target = kernel.metadata, into.target
    stages = {name: kernel.asm[name] for name in _STAGES if name in kernel.asm}
    ctas = getattr(metadata, "num_ctas", 1)
    block = (metadata.num_warps * target.warp_size, 1, 1)
    launch = Launch((grid[0] * ctas, *grid[1:]), block, metadata.shared, (ctas, 1, 1))
    binary = Binary(
        name=kernel.name,
        language="triton",
        target=target.name,
        stages={k: v.encode() if isinstance(v, str) else v for k, v in stages.items()},
        resources=None if target.sm else _amd_resources(stages["amdgcn"], metadata, target),
        launch=launch,
    )
    return cuobjdump.completed(binary, target) if target.sm and into.is_read else binary


def _amd_resources(assembly: str, metadata: Any, target: Target) -> Resources:
    def stated(label: str) -> int:
        found = re.search(rf"{label}:\s*(\d+)", assembly)
        return int(found[1]) if found else 0

    # The compiler states the waves that registers allow on each of four SIMDs. It does not know
    # of the shared memory, which is dynamic.
    blocks = 4 * stated("; Occupancy") // metadata.num_warps
    blocks = min(blocks, target.shared_bytes // max(metadata.shared, 1))
    return Resources(
        stated(r"\.vgpr_count"),
        stated(r"\.private_segment_fixed_size"),
        metadata.shared,
        blocks * metadata.num_warps / target.warps,
    )


def _explained(error: BaseException, kernel: Any) -> str:
    """Triton counts lines from a function's start, and nests one error for each call."""
    code = kernel.fn.__code__
    place = f"{short_path(code.co_filename)}:{code.co_firstlineno}: {kernel.fn.__name__}"
    while True:
        place = _place(error, kernel) or place
        if error.__cause__ is None:
            break
        error = error.__cause__
    message = getattr(error, "error_message", None) or f"{type(error).__name__}: {error}"
    return f"{message.strip()[-1500:]}\nat {place}"


def _place(error: Any, kernel: Any) -> str | None:
    """None unless the error lies in the kernel, or in a function that its module can name."""
    if not hasattr(getattr(error, "node", None), "lineno"):
        return None
    for function in (kernel, *kernel.fn.__globals__.values()):
        if isinstance(function, internals.jit_function.get()) and function.src == error.src:
            code, kept = function.fn.__code__, internals.jit_source_lines
            lines = kept.of(function) if kept.exists() else inspect.getsourcelines(function.fn)[0]
            decorators = len(lines) - len(function.src.splitlines())
            line = code.co_firstlineno + decorators + error.node.lineno - 1
            text = linecache.getline(code.co_filename, line).strip()
            return f"{short_path(code.co_filename)}:{line}: {text}"
    return None
