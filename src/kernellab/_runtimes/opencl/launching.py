"""Launching an OpenCL kernel on the host's tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy
import torch

from kernellab._binaries.spirv.kernel import KernelInterface, Parameter
from kernellab._binaries.spirv.module import Module
from kernellab._model.binary import Launch
from kernellab._model.errors import DeviceLimit, Unsupported
from kernellab._runtimes import queues
from kernellab._runtimes.opencl import Device, current

ALL_SHARED = -1
"""As a launch's `shared_bytes`: as much as the kernel's own arrays leave."""

_SHARED_ALIGNMENT = 128  # That of OpenCL's widest type.

Argument = str | bytes | None
"""A tensor's name, a number's bytes, or None for a null pointer and for shared memory."""


@dataclass(eq=False)
class Program:
    """A kernel with its launch. It is built at its first call."""

    module: Module
    interface: KernelInterface
    flags: list[str]
    launch: Launch
    arguments: Sequence[Argument]
    notes: list[str]
    _kernel: Any = None
    _shared_bytes: int = 0

    def __call__(self, /, **tensors: torch.Tensor) -> None:
        """Takes contiguous tensors on the CPU, and changes them in place."""
        device = current()
        from kernellab._runtimes.opencl.building import build

        queues.report_use(device.queue, self.notes)
        if self._kernel is None:
            kernel, notes = build(device, self.module, self.interface, self.flags)
            self._shared_bytes = self._room_for(device, kernel)
            self._kernel, self.notes = kernel, self.notes + notes
            queues.report_use(device.queue, self.notes)
        memory = {n: t.view(torch.uint8).numpy() for n, t in tensors.items() if t.numel()}
        if device.shares_memory:  # The lab's own margins and guard pages then guard it.
            self._dispatch(device, {name: device.cl.SVM(array) for name, array in memory.items()})
            return
        try:
            self._through_copies(device, memory, tensors)
        except device.cl.MemoryError:  # A driver may allocate a buffer only at its first use.
            raise Unsupported("The device has no room for copies of its tensors.") from None

    def _through_copies(
        self, device: Device, memory: Mapping[str, Any], tensors: Mapping[str, torch.Tensor]
    ) -> None:
        cl, margin = device.cl, numpy.empty(queues.MARGIN_BYTES, numpy.uint8)
        fills = dict(zip(memory, queues.margin_fills(len(memory)), strict=True))
        buffers = {}
        for name, array in memory.items():
            if (nbytes := array.nbytes + margin.nbytes) > device.handle.max_mem_alloc_size:
                raise DeviceLimit(f"'{name}' is larger than any buffer that the device allows.")
            buffers[name] = cl.Buffer(device.context, cl.mem_flags.READ_WRITE, nbytes)
            cl.enqueue_copy(device.commands, buffers[name], array)
            margin.fill(fills[name])
            cl.enqueue_copy(device.commands, buffers[name], margin, dst_offset=array.nbytes)
        if queues.wants_cold_cache():
            device.flush_l2()
        self._dispatch(device, buffers)
        for name, array in memory.items():
            cl.enqueue_copy(device.commands, array, buffers[name])
            cl.enqueue_copy(device.commands, margin, buffers[name], src_offset=array.nbytes)
            queues.require_margin(margin.tobytes(), fills[name], name, tensors[name].itemsize)

    def _dispatch(self, device: Device, buffers: Mapping[str, Any]) -> None:
        pairs = zip(self.interface.parameters, self.arguments, strict=True)
        for index, (parameter, argument) in enumerate(pairs):
            if parameter.kind == "shared":
                self._kernel.set_arg(index, device.cl.LocalMemory(self._shared_bytes))
            elif isinstance(argument, bytes):
                self._set_number(device, index, parameter, argument)
            else:
                self._kernel.set_arg(index, buffers.get(argument or ""))
        (x, y, z), threads = self.launch.grid, self.launch.block[0]
        event = device.cl.enqueue_nd_range_kernel(
            device.commands, self._kernel, (x * threads, y, z), (threads, 1, 1)
        )
        event.wait()
        queues.report_dispatch(self.interface.name, (event.profile.end - event.profile.start) / 1e3)

    def _set_number(self, device: Device, index: int, parameter: Parameter, content: bytes) -> None:
        try:
            self._kernel.set_arg(index, content)
        except device.cl.Error:  # OpenCL has no bool parameters, so drivers differ on their size.
            if not parameter.number or parameter.number.kind != "bool":
                raise
            self._kernel.set_arg(index, content[:1])

    def _room_for(self, device: Device, kernel: Any) -> int:
        """The bytes for each parameter that is shared memory. No argument may be set yet."""
        # A kernel's limit falls below the device's as it takes more registers.
        keys, threads = device.cl.kernel_work_group_info, self.launch.block[0]
        if threads > (most := kernel.get_work_group_info(keys.WORK_GROUP_SIZE, device.handle)):
            raise DeviceLimit(f"It has {threads} threads a group, and the device allows {most}.")
        static = int(kernel.get_work_group_info(keys.LOCAL_MEM_SIZE, device.handle))
        count = sum(parameter.kind == "shared" for parameter in self.interface.parameters)
        each, most = self.launch.shared_bytes, int(device.handle.local_mem_size)
        if each == ALL_SHARED:
            each = (most - static) // max(count, 1) // _SHARED_ALIGNMENT * _SHARED_ALIGNMENT
        if (wanted := static + count * max(each, 1)) > most:
            raise DeviceLimit(f"It needs {wanted:,} bytes of shared memory, of {most:,} here.")
        return max(each, 1)
