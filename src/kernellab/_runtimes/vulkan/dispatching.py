"""One dispatch: tensors go to device-local memory, the kernel runs between two timestamps, and
the tensors come back."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Hashable

import torch
import vulkan as vk

from kernellab._binaries.bindings import Slot, require_within
from kernellab._binaries.dispatch import Dispatch, identity
from kernellab._binaries.spirv.module import Module
from kernellab._model.errors import DeviceLimit, Unsupported
from kernellab._runtimes import queues
from kernellab._runtimes.vulkan.device import Device, copy, flush_l2
from kernellab._runtimes.vulkan.pipelines import Recipe, pipeline_for
from kernellab._runtimes.vulkan.specialising import shared_bytes

_LOOP_MERGE = 246
_LOOPS_ARE_CUT = (
    "lavapipe ends a thread's loops after 65,535 turns in all, and reports nothing. A kernel that "
    "needs more is wrong here through no fault of its own: give it a smaller case, or a GPU."
)


def run(device: Device, dispatch: Dispatch) -> None:
    variables, contract = dispatch.interface.slots, dispatch.contract
    uniform = [slot for slot, found in variables.items() if found[0].is_uniform]
    require_within(contract, device.limits, uniform)
    device.features.require(dispatch.module)
    _require_room(device, dispatch, uniform)
    if device.cuts_loops_short and _has_loops(dispatch.module):
        queues.report_use(device.queue, [_LOOPS_ARE_CUT])

    # A tensor gets one buffer however many slots it is at. Equal numbers get one each.
    sharers: dict[Hashable, list[str]] = defaultdict(list)
    for name, content in dispatch.contents.items():
        sharers[contract[name] if isinstance(content, bytes) else identity(content)].append(name)
    _require_apart(dispatch, [names[0] for names in sharers.values()])
    slots = [sorted({contract[name] for name in names}) for names in sharers.values()]
    together = [[v.id for slot in group for v in variables.get(slot, ())] for group in slots]
    recipe = Recipe(
        dispatch.module,
        dispatch.interface.name,
        tuple((slot, slot in uniform) for slot in sorted(set(contract.values()))),
        len(dispatch.push),
        tuple(dispatch.constants.items()),
        frozenset(id_ for ids in together if len(ids) > 1 for id_ in ids),
    )
    pipeline = pipeline_for(device, recipe)
    flush_buffers = device.flush_buffers if queues.wants_cold_cache() else None

    buffers, fills = [], queues.margin_fills(len(sharers))
    for place, (names, group) in enumerate(zip(sharers.values(), slots, strict=True)):
        content = _as_bytes(dispatch.contents[names[0]])
        nbytes, padded = len(content), len(content) + queues.MARGIN_BYTES
        mirror = device.mirrored(place, padded)
        mirror.host[:nbytes].copy_(content)
        mirror.host.numpy()[nbytes:padded] = fills[place]
        for slot in group:
            # Some drivers drop what falls outside the range, which would hide the mistake.
            is_exact = dispatch.interface.reads_lengths or slot in uniform
            most = device.stated.maxStorageBufferRange
            pipeline.point(slot, mirror.local, max(nbytes, 1) if is_exact else min(padded, most))
        buffers.append((names[0], content, mirror, padded))

    with device.submitting() as commands:
        for _, _, mirror, padded in buffers:
            copy(commands, mirror.staging, mirror.local, padded)
        if flush_buffers:
            flush_l2(commands, *flush_buffers)
        pipeline.bind(commands, dispatch.push)
        with device.timing(commands):
            vk.vkCmdDispatch(commands, *dispatch.launch.grid)
        for _, _, mirror, padded in buffers:
            copy(commands, mirror.local, mirror.staging, padded)
    queues.report_dispatch(dispatch.interface.name, device.timed_us())

    for (name, content, mirror, padded), fill in zip(buffers, fills, strict=True):
        content.copy_(mirror.host[: len(content)])
        margin = mirror.host[len(content) : padded].numpy().tobytes()
        itemsize = getattr(dispatch.contents[name], "itemsize", 4)
        queues.require_margin(margin, fill, dispatch.labels.get(name, name), itemsize)


@functools.lru_cache(256)
def _has_loops(module: Module) -> bool:
    return any(module.each(_LOOP_MERGE))


def _as_bytes(content: torch.Tensor | bytes) -> torch.Tensor:
    if isinstance(content, bytes):
        return torch.tensor(list(content), dtype=torch.uint8, device="cpu")
    return content.detach().as_strided([content.numel()], [1]).view(torch.uint8)


def _require_apart(dispatch: Dispatch, names: list[str]) -> None:
    contents = {name: dispatch.contents[name] for name in names}
    spans = sorted(
        (str(tensor.device), tensor.data_ptr(), tensor.nbytes, name)
        for name, tensor in contents.items()
        if not isinstance(tensor, bytes)
    )
    for (device, start, nbytes, name), (same, following, _, other) in itertools.pairwise(spans):
        if device == same and start + nbytes > following:
            raise Unsupported(f"'{name}' and '{other}' overlap in part, so they cannot be copied.")


def _require_room(device: Device, dispatch: Dispatch, uniform: list[Slot]) -> None:
    stated, launch = device.stated, dispatch.launch
    constants = tuple(dispatch.constants.items())
    shared = shared_bytes(dispatch.module, dispatch.interface.name, constants)
    wanted = [
        ("threads in a group", math.prod(launch.block), stated.maxComputeWorkGroupInvocations),
        ("bytes of shared memory", shared, stated.maxComputeSharedMemorySize),
        ("bytes of push constants", len(dispatch.push), stated.maxPushConstantsSize),
        ("uniform buffers", len(uniform), stated.maxPerStageDescriptorUniformBuffers),
    ]
    for index, axis in enumerate("xyz"):
        wanted += [
            (f"groups along {axis}", launch.grid[index], stated.maxComputeWorkGroupCount[index]),
            (f"threads along {axis}", launch.block[index], stated.maxComputeWorkGroupSize[index]),
        ]
    for name, content in dispatch.contents.items():
        is_uniform = dispatch.contract[name] in uniform
        most = stated.maxUniformBufferRange if is_uniform else stated.maxStorageBufferRange
        nbytes = len(content) if isinstance(content, bytes) else content.nbytes
        wanted.append((f"bytes for '{name}'", nbytes, most))
    for what, count, most in wanted:
        if count > most:
            raise DeviceLimit(f"It needs {count:,} {what}, and the device allows {most:,}.")
