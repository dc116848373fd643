"""CuPy's RawKernel and RawModule on a fake GPU: a launch compiles the source and is recorded."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernellab._binaries import launch_log
from kernellab._binaries.launch_log import CompileError, NeedsGpu
from kernellab._frontends.cuda import abi, embedded
from kernellab._model.binary import Launch

_CUPYS_FLAGS = ("--device-as-default-execution-space", "-ftz=true")
_NOTE = "The lab's own NVRTC compiled the RawKernel. CuPy's may be of another version."


@dataclass
class RawKernel:
    """A kernel's attributes, such as `max_dynamic_shared_size_bytes`, may be set to no effect."""

    code: str
    name: str
    options: Sequence[str] = ()
    backend: str = "nvrtc"
    translate_cucomplex: bool = False
    enable_cooperative_groups: bool = False
    jitify: bool = False

    def compile(self, log_stream: object = None) -> None:
        """That waits for the launch."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise NeedsGpu(f"It reads '{name}' of a RawKernel, which needs a GPU. Compile it there.")

    def __call__(
        self, grid: Sequence[int], block: Sequence[int], args: object, **options: Any
    ) -> None:
        into = launch_log.current()
        if not into or self.backend != "nvrtc" or self.jitify or self.translate_cucomplex:
            raise NeedsGpu("CuPy builds this RawKernel only on a GPU. Compile it there.")
        flags = [*self.options, *_CUPYS_FLAGS]
        products = embedded.with_nvrtc(self.code, Path("RawKernel"), self.name, flags, into.target)
        if not (symbol := abi.entry_symbol(products["ptx"].decode(errors="replace"))):
            raise CompileError(f"{self.name} is no __global__ function.")
        launch = Launch(_three(grid), _three(block), int(options.get("shared_mem") or 0))
        into.add(embedded.binary_of(products, symbol, launch, into.target))
        into.notes.append(_NOTE)


class RawModule:
    def __init__(
        self,
        *,
        code: str | None = None,
        path: str | None = None,
        name_expressions: object = None,
        **options: Any,
    ) -> None:
        self._code, self._options = code, options

    def compile(self, log_stream: object = None) -> None:
        """That waits for a launch."""

    def get_function(self, name: str) -> RawKernel:
        if self._code is None:
            raise NeedsGpu("CuPy loads a RawModule's file only on a GPU. Compile it there.")
        return RawKernel(self._code, name, **self._options)

    def get_global(self, name: str) -> None:
        raise NeedsGpu("A RawModule's variables exist only on a GPU. Compile it there.")


def _three(lengths: Sequence[int]) -> tuple[int, int, int]:
    x, y, z = (*map(int, lengths), 1, 1)[:3]
    return x, y, z
