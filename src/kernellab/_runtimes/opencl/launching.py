"""Launching an OpenCL kernel on the host's tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy
import torch

from kernellab._model.binary import Launch
from kernellab._model.errors import Unsupported
from kernellab._model.spirv.kernel import KernelInterface, Parameter
from kernellab._model.spirv.module import Module
from kernellab._runtimes import queues
from kernellab._runtimes.opencl.device import Device, current

ALL_SHARED = -1
"""As a launch's `shared_bytes`: as much as the device has."""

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

    def __call__(self, /, **tensors: torch.Tensor) -> None:
        """Takes contiguous tensors on the CPU, and changes them in place."""
        device = current()
        import pyopencl as cl

        from kernellab._runtimes.opencl.building import build

        queues.report_use(device.queue, self.notes)
        if self._kernel is None:
            built = build(device, self.module, self.interface, self.flags)
            self._kernel, self.notes = built.kernel, self.notes + built.notes
            queues.report_use(device.queue, self.notes)
        memory = {n: t.view(torch.uint8).numpy() for n, t in tensors.items() if t.numel()}
        if device.shares_memory:  # The lab's own margins and unmapped pages then guard it.
            self._dispatch(device, {name: cl.SVM(array) for name, array in memory.items()})
            return
        margin = numpy.empty(queues.MARGIN_BYTES, numpy.uint8)
        fills = dict(zip(memory, queues.margin_fills(len(memory)), strict=True))
        buffers = {}
        for name, array in memory.items():
            if (nbytes := array.nbytes + margin.nbytes) > device.handle.max_mem_alloc_size:
                raise Unsupported(f"'{name}' is larger than any buffer that the device allows.")
            buffers[name] = cl.Buffer(device.context, cl.mem_flags.READ_WRITE, nbytes)
            cl.enqueue_copy(device.commands, buffers[name], array)
            margin.fill(fills[name])
            cl.enqueue_copy(device.commands, buffers[name], margin, dst_offset=array.nbytes)
        if queues.wants_cold_cache():
            device.chill()
        self._dispatch(device, buffers)
        for name, array in memory.items():
            cl.enqueue_copy(device.commands, array, buffers[name])
            cl.enqueue_copy(device.commands, margin, buffers[name], src_offset=array.nbytes)
            queues.require_margin(margin.tobytes(), fills[name], name, tensors[name].itemsize)

    def _dispatch(self, device: Device, buffers: Mapping[str, Any]) -> None:
        import pyopencl as cl

        threads, most = self.launch.block[0], device.handle.max_work_group_size
        if threads > most:
            raise Unsupported(f"It has {threads} threads a group, and the device allows {most}.")
        pairs = zip(self.interface.parameters, self.arguments, strict=True)
        for index, (parameter, argument) in enumerate(pairs):
            if parameter.kind == "shared":
                self._kernel.set_arg(index, cl.LocalMemory(self._shared_bytes(device)))
            elif isinstance(argument, bytes):
                self._set_number(index, parameter, argument)
            else:
                self._kernel.set_arg(index, buffers.get(argument or ""))
        x, y, z = self.launch.grid
        event = cl.enqueue_nd_range_kernel(
            device.commands, self._kernel, (x * threads, y, z), (threads, 1, 1)
        )
        event.wait()
        queues.report_dispatch(self.interface.name, (event.profile.end - event.profile.start) / 1e3)

    def _set_number(self, index: int, parameter: Parameter, content: bytes) -> None:
        import pyopencl as cl

        try:
            self._kernel.set_arg(index, content)
        except cl.Error:  # OpenCL has no bool parameters, so drivers differ on their size.
            if not parameter.number or parameter.number.kind != "bool":
                raise
            self._kernel.set_arg(index, content[:1])

    def _shared_bytes(self, device: Device) -> int:
        wanted, most = self.launch.shared_bytes, int(device.handle.local_mem_size)
        if wanted > most:
            raise Unsupported(f"It needs {wanted:,} bytes of shared memory, of {most:,} here.")
        return most if wanted == ALL_SHARED else max(wanted, 1)
