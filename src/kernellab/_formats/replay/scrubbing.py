"""A copy of a bundle without the memory that its kernel turns out not to read.

An output holds what its allocation held last, and padding in a struct may hold an old pointer.
Only running the kernel tells such memory from an input.
"""

from collections.abc import Callable
from pathlib import Path

import torch
from msgspec.structs import replace
from safetensors import SafetensorError

from kernellab._check.tensors import Tensors, same_bits
from kernellab._model.errors import UsageError
from kernellab._replay.bundle.folder import Bundle, Bytes, span, write_bundle
from kernellab._replay.saved_launch import SavedLaunch


def scrub(launch: SavedLaunch, run: Callable[[Tensors], Tensors], out: Path) -> None:
    """`run` gives every buffer as the kernel leaves it."""
    assert launch.captured
    manifest, before, after = launch.captured.manifest, launch.tensors, launch.expected
    for buffer in manifest.buffers:
        name, is_integer = buffer.name, not before[buffer.name].is_floating_point()
        if buffer.pointers or (buffer.dtype and is_integer and not buffer.changed):
            continue  # With its sizes or pointers zeroed, a right kernel could crash.
        zeroed = before | {name: torch.zeros_like(before[name])}
        results = run(zeroed)
        was, wanted, got = (tensors[name].view(torch.uint8) for tensors in (before, after, results))
        is_unread = bool(((got == wanted) | ((got == 0) & (was == wanted))).all())
        if is_unread and all(same_bits(results[n], after[n]) for n in after if n != name):
            before, after = zeroed, results

    buffers, changes = [], {}
    for buffer in manifest.buffers:
        old, new = _as_bytes(before[buffer.name]), _as_bytes(after[buffer.name])
        if changed := span(old != new):
            changes[buffer.name] = new[changed[0] : changed[1]]
        buffers.append(replace(buffer, changed=changed))
    arrays = {name: _as_bytes(tensor) for name, tensor in before.items()}
    bundle = Bundle(replace(manifest, buffers=buffers), launch.captured.cubin, arrays, changes)
    try:
        write_bundle(out, launch.name, bundle)
    except (OSError, SafetensorError) as error:
        raise UsageError(f"its copy could not be written: {error}") from None


def _as_bytes(tensor: torch.Tensor) -> Bytes:
    return tensor.view(torch.uint8).cpu().numpy()
