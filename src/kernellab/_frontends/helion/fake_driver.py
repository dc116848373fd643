"""Helion on a fake GPU: it generates Triton, which compiles as any other does."""

import functools
import linecache
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from msgspec.structs import replace

from kernellab._binaries import launch_log
from kernellab._binaries.config_choice import SOURCE
from kernellab._binaries.launch_log import NeedsGpu, recording
from kernellab._frontends.helion.autotune import without_searching
from kernellab._frontends.helion.errors import explained
from kernellab._libraries import helion as internals
from kernellab._libraries.torch import fake_avoids_device, fake_opens_device, outside_function_modes
from kernellab._model.binary import Target


@contextmanager
def fake_gpu(target: Target) -> Iterator[None]:
    with (
        internals.trace.wrapped(_trace),
        internals.find_device.wrapped(lambda find, *args: _as_cuda(find(*args))),
        internals.to_fake.wrapped(_to_fake),
        internals.to_triton.wrapped(_traced),
        internals.generate.wrapped(partial(_generate, target)),
        internals.search.patched(without_searching),
    ):
        yield


def _traced(step: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Helion traces with torch's own fake tensors, which must not meet the lab's fake torch."""
    with (
        outside_function_modes(),
        fake_avoids_device.patched(True),
        fake_opens_device.patched(lambda _: None),
    ):
        return step(*args, **kwargs)


def _as_cuda(device: torch.device) -> torch.device:
    return torch.device("cuda", 0) if device.type == "meta" else device


def _to_fake(to_fake: Callable[..., Any], /, *args: Any) -> Any:
    fake = to_fake(*args)
    fake.fake_device = _as_cuda(fake.fake_device)
    return fake


def _trace(trace: Callable[..., None], bound: Any, kernel: Any, /, *a: Any, **k: Any) -> None:
    if (backend := kernel.settings.backend) != "triton":
        raise NeedsGpu(f"The lab cannot compile Helion's {backend} back end without a GPU.")
    _traced(trace, bound, kernel, *a, **k)


def _generate(
    target: Target, generate: Callable[..., Any], bound: Any, config: Any = None, **options: Any
) -> Callable[..., Any]:
    host = explained(generate, bound, config, **options)
    # Its comments name the user's file without the folder.
    file = bound.kernel.fn.__code__.co_filename
    source = "".join(linecache.getlines(host.__code__.co_filename))
    source = source.replace(f"# src[{os.path.basename(file)}:", f"# src[{file}:")
    is_default = not bound.kernel.configs and config == bound.config_spec.default_config()

    @functools.wraps(host)
    def recorded(*args: Any, **kwargs: Any) -> Any:
        if not (into := launch_log.current()):
            return host(*args, **kwargs)
        with recording(target, into.variables, into.is_read) as own:
            returned = host(*args, **kwargs)
        into.unseen += own.unseen
        into.notes += own.notes
        for binary in own.binaries:
            if binary.language == "triton":
                stages = {"triton": source.encode(), **binary.stages}
                named = {SOURCE: "default"} if is_default else {}
                binary = replace(binary, language="helion", stages=stages, config=named)
            into.add(binary)
        return returned

    return recorded
