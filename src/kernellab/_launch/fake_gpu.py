"""A fake GPU, for torch and every language at once."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from kernellab._frontends.cute import fake_driver as cute
from kernellab._frontends.cutile import fake_driver as cutile
from kernellab._frontends.helion import fake_driver as helion
from kernellab._frontends.other_languages import noting_torch_compile, once_imported
from kernellab._frontends.tilelang import fake_driver as tilelang
from kernellab._frontends.triton import fake_driver as triton
from kernellab._launch.raw_kernel import RawKernel, RawModule
from kernellab._launch.torch_extension import fake_extensions
from kernellab._libraries.cute import CUTE
from kernellab._libraries.helion import HELION
from kernellab._libraries.tilelang import TILELANG
from kernellab._model.binary import Target
from kernellab._runtimes.fake_cuda import fake_cuda
from kernellab._runtimes.fake_cupy import fake_cupy
from kernellab._toolchains.packages import is_installed


@contextmanager
def fake_gpu(target: Target, ahead_of_a_launch: bool = False) -> Iterator[None]:
    """Inside, a launch compiles its kernel and goes to the current LaunchLog.

    Ahead of a launch, binaries go where that will look for them. Only Triton's and Helion's
    can, so the other languages fail.
    """
    with ExitStack() as stack:
        if is_installed("triton"):
            stack.enter_context(triton.fake_gpu(target))
            if not ahead_of_a_launch:
                stack.enter_context(triton.in_the_labs_cache())
        stack.enter_context(once_imported(HELION, partial(helion.fake_gpu, target)))
        if not ahead_of_a_launch:
            stack.enter_context(cutile.fake_gpu(target))
            stack.enter_context(once_imported(CUTE, partial(cute.fake_gpu, target)))
            stack.enter_context(once_imported(TILELANG, partial(tilelang.fake_gpu, target)))
            stack.enter_context(fake_cupy(RawKernel, RawModule))
            stack.enter_context(fake_extensions())
            stack.enter_context(noting_torch_compile())
        stack.enter_context(fake_cuda(target))
        yield
