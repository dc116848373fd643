"""What holds for Helion around every call of an implementation."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from kernellab._frontends.helion import autotune
from kernellab._frontends.helion.errors import explained
from kernellab._libraries import helion as internals
from kernellab._model.gpu_properties import INTERPRETERS_GPU


@contextmanager
def checkable() -> Iterator[None]:
    """With no GPU, the Triton that Helion generates runs in the interpreter as any other does."""
    with ExitStack() as stack:
        stack.enter_context(autotune.choosing())
        stack.enter_context(internals.bind.wrapped(explained))
        if os.environ.get("TRITON_INTERPRET") == "1":
            stack.enter_context(internals.generate.wrapped(explained))
            stack.enter_context(internals.search.patched(autotune.without_searching))
            stack.enter_context(internals.sm_count.wrapped(_sm_count))
        else:
            stack.enter_context(internals.search.wrapped(autotune.searching_here))
        yield


def _sm_count(count: Callable[..., int], device: Any, *, reserved_sms: int = 0) -> int:
    if device.type != "cpu":
        return count(device, reserved_sms=reserved_sms)
    return max(INTERPRETERS_GPU.sms - reserved_sms, 1)
