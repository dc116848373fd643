"""What a host function sees of a kernel: a `JITFunction`, whose launch returns a compiled kernel.

Libraries take both apart to generate kernels, and to launch them without Triton's overhead.
"""

import hashlib
from collections.abc import Callable
from typing import Any, NoReturn

from kernellab._files.tracebacks import callers_package
from kernellab._frontends.triton import kept_kernels
from kernellab._frontends.triton.emulation import launching
from kernellab._frontends.triton.gaps import refuse
from kernellab._libraries import triton as internals

_WOULD_COMPILE_IT = ("torch", "triton")


def install() -> None:
    interpreted = internals.interpreted_function.get()
    interpreted.warmup = _warmup
    interpreted.cache_key = property(_cache_key)
    interpreted.__getattr__ = _of_the_jit_function
    interpreted.__getattribute__ = _with_the_class_of_a_jit_function


class CompiledKernel:
    """It has no binary, but can be launched again. Its constants stay those of the first launch."""

    def __init__(self, function: Callable[..., Any], arguments: dict[str, Any]) -> None:
        self._kernel = launching.kernel_of(function)
        self._passes = list(map(launching.passed_as, arguments.values()))
        self._tuner = kept_kernels.launching_autotuner()

    def __getitem__(self, grid: tuple[int, int, int]) -> Callable[..., None]:
        def launch(*args: Any, stream: object = None) -> None:
            if len(args) != len(self._passes):
                raise TypeError(
                    f"The compiled kernel takes {len(self._passes)} arguments, with its "
                    f"constants ({len(args)} given)"
                )
            kept_kernels.note_relaunch(self._tuner)
            passed = (as_first(arg) for as_first, arg in zip(self._passes, args, strict=True))
            self._kernel[grid[0], grid[1], grid[2]](*passed)

        return launch

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        refuse(f"a host function that uses the compiled kernel ({name})")


def _warmup(kernel: Any, /, *args: Any, grid: object, **kwargs: Any) -> CompiledKernel:
    function = launching.entry_point(kernel)
    arguments = launching.arguments_of(function, *args, **kwargs)
    return CompiledKernel(function, launching.typed(function, arguments))


def _cache_key(kernel: Any) -> str:
    """Never the compiler's own, so that what a library tunes here is not taken for a GPU's."""
    return hashlib.sha256(f"interpreted {kernel.src}".encode()).hexdigest()


def _of_the_jit_function(kernel: Any, name: str) -> object:
    if not vars(kernel):  # It is being copied.
        raise AttributeError(name)
    return getattr(launching.jit_function_of(kernel), name)


def _with_the_class_of_a_jit_function(kernel: Any, name: str) -> object:
    """`isinstance` falls back on `__class__`."""
    if name == "__class__" and callers_package() not in _WOULD_COMPILE_IT:
        return internals.jit_function.get()
    return object.__getattribute__(kernel, name)
