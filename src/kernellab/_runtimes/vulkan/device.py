"""One Vulkan device: its queue, its memory and its clock."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy
import torch
import vulkan as vk

from kernellab._binaries.bindings import Limits
from kernellab._model.errors import Unsupported, UsageError
from kernellab._runtimes.queues import Queue
from kernellab._runtimes.vulkan.features import Features

_PREFERENCE = (
    vk.VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU,
    vk.VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
    vk.VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU,
    vk.VK_PHYSICAL_DEVICE_TYPE_CPU,
    vk.VK_PHYSICAL_DEVICE_TYPE_OTHER,
)
_COPIED = vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
_BOUND = vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | vk.VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT
_MAPPABLE = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
# Vulkan does not say how large a cache is. No GPU's is larger than half of this.
_FLUSH_BYTES = 256 << 20
_CPU_FLUSH_BYTES = 64 << 20
_PIECE_BYTES = 2 << 20


@dataclass(frozen=True)
class Allocation:
    buffer: Any
    memory: Any
    nbytes: int


@dataclass(frozen=True)
class Mirrored:
    """Memory on the device, and as much on the host to copy it through."""

    local: Allocation
    staging: Allocation
    host: torch.Tensor


def _compute_family(physical: Any) -> tuple[int, int] | None:
    """The first family of queues that can compute and be timed, and its timestamps' bits."""
    for index, family in enumerate(vk.vkGetPhysicalDeviceQueueFamilyProperties(physical)):
        if family.queueFlags & vk.VK_QUEUE_COMPUTE_BIT and family.timestampValidBits:
            return index, family.timestampValidBits
    return None


@functools.cache
def physical_devices() -> list[Any]:
    """GPUs come before the CPU."""
    application = vk.VkApplicationInfo(apiVersion=vk.VK_MAKE_VERSION(1, 3, 0))
    try:
        instance = vk.vkCreateInstance(vk.VkInstanceCreateInfo(pApplicationInfo=application), None)
        found = [
            (p, vk.vkGetPhysicalDeviceProperties(p))
            for p in vk.vkEnumeratePhysicalDevices(instance)
        ]
    except vk.VkError:
        return []
    found.sort(key=lambda pair: _PREFERENCE.index(pair[1].deviceType))
    least = vk.VK_MAKE_VERSION(1, 2, 0)
    return [p for p, properties in found if properties.apiVersion >= least and _compute_family(p)]


class Device:
    def __init__(self, found: list[Any], index: int) -> None:
        if index >= len(found):
            names = (vk.vkGetPhysicalDeviceProperties(physical).deviceName for physical in found)
            listed = ", ".join(f"vulkan:{i} is {name}" for i, name in enumerate(names))
            raise UsageError(f"There is no vulkan:{index}. Here {listed}.")
        self._physical = physical = found[index]
        self._properties = properties = vk.vkGetPhysicalDeviceProperties(physical)
        self.stated = stated = properties.limits
        buffers = (
            stated.maxPerStageDescriptorStorageBuffers,
            stated.maxDescriptorSetStorageBuffers,
        )
        self.limits = Limits(stated.maxBoundDescriptorSets, min(buffers))
        self.queue = Queue(
            f"{properties.deviceName} (Vulkan)", "vulkan", stated.timestampPeriod / 1e3
        )
        self.cuts_loops_short = properties.deviceName.startswith("llvmpipe")
        self.features = features = Features(physical, properties.apiVersion)

        family, self._timestamp_bits = _compute_family(physical) or (0, 0)
        queues = [vk.VkDeviceQueueCreateInfo(queueFamilyIndex=family, pQueuePriorities=[1.0])]
        wanted = vk.VkDeviceCreateInfo(
            pNext=features.chain,
            pQueueCreateInfos=queues,
            ppEnabledExtensionNames=features.extensions or None,
        )
        self.handle = handle = vk.vkCreateDevice(physical, wanted, None)
        self._submissions = vk.vkGetDeviceQueue(handle, family, 0)
        self._pool = vk.vkCreateCommandPool(
            handle, vk.VkCommandPoolCreateInfo(queueFamilyIndex=family), None
        )
        one = vk.VkCommandBufferAllocateInfo(commandPool=self._pool, commandBufferCount=1)
        self._commands = vk.vkAllocateCommandBuffers(handle, one)
        pair = vk.VkQueryPoolCreateInfo(queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=2)
        self._timestamps = vk.vkCreateQueryPool(handle, pair, None)
        self._mirrors: dict[int, Mirrored] = {}

    def mirrored(self, place: int, nbytes: int) -> Mirrored:
        """Every kernel gets the same memory for its first buffer, for its second, and so on."""
        if place in self._mirrors and self._mirrors[place].local.nbytes < nbytes:
            outgrown = self._mirrors.pop(place)
            self._free(outgrown.local)
            self._free(outgrown.staging)
        if place not in self._mirrors:
            local = self._local(nbytes)
            try:
                cached = vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT
                staging = self._allocate(nbytes, _COPIED, _MAPPABLE | cached, _MAPPABLE)
            except Unsupported:
                self._free(local)
                raise
            mapped = vk.vkMapMemory(self.handle, staging.memory, 0, nbytes, 0)
            host = torch.frombuffer(mapped, dtype=torch.uint8)
            self._mirrors[place] = Mirrored(local, staging, host)
        return self._mirrors[place]

    @contextmanager
    def submitting(self) -> Iterator[Any]:
        """Gives a command buffer to fill, then runs it and waits for its end."""
        commands = self._commands[0]
        vk.vkResetCommandPool(self.handle, self._pool, 0)
        vk.vkBeginCommandBuffer(commands, vk.VkCommandBufferBeginInfo())
        yield commands
        barrier(commands, vk.VK_PIPELINE_STAGE_HOST_BIT)
        vk.vkEndCommandBuffer(commands)
        submission = vk.VkSubmitInfo(pCommandBuffers=[commands])
        vk.vkQueueSubmit(self._submissions, 1, [submission], vk.VK_NULL_HANDLE)
        vk.vkQueueWaitIdle(self._submissions)

    @contextmanager
    def timing(self, commands: Any) -> Iterator[None]:
        """Times what is recorded inside, once all that came before it has ended."""
        stage = vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT
        vk.vkCmdResetQueryPool(commands, self._timestamps, 0, 2)
        barrier(commands)
        vk.vkCmdWriteTimestamp(commands, stage, self._timestamps, 0)
        # The kernel may not start before that is taken. Flushing caches here would be counted.
        vk.vkCmdPipelineBarrier(commands, stage, stage, 0, 0, None, 0, None, 0, None)
        yield
        vk.vkCmdWriteTimestamp(commands, stage, self._timestamps, 1)
        barrier(commands)

    def timed_us(self) -> float:
        ticks = vk.ffi.new("uint64_t[2]")
        flags = vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WAIT_BIT
        vk.vkGetQueryPoolResults(self.handle, self._timestamps, 0, 2, 16, ticks, 8, flags)
        return int((ticks[1] - ticks[0]) % (1 << self._timestamp_bits)) * self.queue.resolution_us

    @functools.cached_property
    def flush_buffers(self) -> tuple[Allocation, Allocation]:
        """Much to read, and a little to write it to. Making it takes a submission of its own."""
        is_cpu = self._properties.deviceType == vk.VK_PHYSICAL_DEVICE_TYPE_CPU
        source = self._local(_CPU_FLUSH_BYTES if is_cpu else _FLUSH_BYTES)
        sink = self.mirrored(-1, _PIECE_BYTES)
        # Random, since a GPU may compress memory that is all alike.
        sink.host.numpy()[:] = numpy.random.default_rng(0).integers(0, 256, _PIECE_BYTES)
        with self.submitting() as commands:
            for start in range(0, source.nbytes, _PIECE_BYTES):
                copy(commands, sink.staging, source, _PIECE_BYTES, to=start)
        return source, sink.local

    def _local(self, nbytes: int) -> Allocation:
        return self._allocate(nbytes, _COPIED | _BOUND, vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT)

    def _allocate(self, nbytes: int, usage: int, *choices: int) -> Allocation:
        """Each choice is a set of properties; the first that the device has is taken."""
        buffer = vk.vkCreateBuffer(
            self.handle, vk.VkBufferCreateInfo(size=nbytes, usage=usage), None
        )
        needs = vk.vkGetBufferMemoryRequirements(self.handle, buffer)
        offered = vk.vkGetPhysicalDeviceMemoryProperties(self._physical)
        kind = next(
            index
            for wanted in choices
            for index in range(offered.memoryTypeCount)
            if needs.memoryTypeBits >> index & 1
            and offered.memoryTypes[index].propertyFlags & wanted == wanted
        )
        try:
            request = vk.VkMemoryAllocateInfo(allocationSize=needs.size, memoryTypeIndex=kind)
            memory = vk.vkAllocateMemory(self.handle, request, None)
        except (vk.VkErrorOutOfDeviceMemory, vk.VkErrorOutOfHostMemory):
            vk.vkDestroyBuffer(self.handle, buffer, None)
            raise Unsupported(f"The device has no room for {nbytes:,} more bytes.") from None
        vk.vkBindBufferMemory(self.handle, buffer, memory, 0)
        return Allocation(buffer, memory, nbytes)

    def _free(self, allocation: Allocation) -> None:
        vk.vkDestroyBuffer(self.handle, allocation.buffer, None)
        vk.vkFreeMemory(self.handle, allocation.memory, None)


def flush_l2(commands: Any, source: Allocation, sink: Allocation) -> None:
    """Reading leaves clean lines. After writing, the kernel would pay for the write-backs."""
    for start in range(0, source.nbytes, sink.nbytes):
        barrier(commands)
        copy(commands, source, sink, sink.nbytes, start=start)


def copy(
    commands: Any, source: Allocation, target: Allocation, nbytes: int, start: int = 0, to: int = 0
) -> None:
    region = vk.VkBufferCopy(srcOffset=start, dstOffset=to, size=nbytes)
    vk.vkCmdCopyBuffer(commands, source.buffer, target.buffer, 1, [region])


def barrier(commands: Any, before: int = vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT) -> None:
    """All earlier commands end, and their writes are seen, before that stage of later ones."""
    memory = vk.VkMemoryBarrier(
        srcAccessMask=vk.VK_ACCESS_MEMORY_WRITE_BIT,
        dstAccessMask=vk.VK_ACCESS_MEMORY_READ_BIT | vk.VK_ACCESS_MEMORY_WRITE_BIT,
    )
    everything = vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT
    vk.vkCmdPipelineBarrier(commands, everything, before, 0, 1, [memory], 0, None, 0, None)
