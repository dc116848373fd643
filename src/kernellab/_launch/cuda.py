"""Launches a kernel of a .cu file, or records it while only compiling."""

import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from msgspec.structs import replace

from kernellab._binaries import launch_log
from kernellab._binaries.launch_log import LaunchLog, NeedsGpu
from kernellab._files.tracebacks import short_path
from kernellab._frontends.cuda import abi, arguments
from kernellab._frontends.cuda.building import Program, build, flag_variables
from kernellab._launch import tensor_map
from kernellab._launch.kernel import Kernel
from kernellab._launch.tensor_map import TensorMap
from kernellab._model.binary import TARGETS, Binary, Launch, Target
from kernellab._model.errors import DeviceLimit, UsageError
from kernellab._toolchains import cuobjdump

_LARGEST_BLOCK, _LARGEST_GRID = (1024, 1024, 64), (2**31 - 1, 65_535, 65_535)
_MOST_THREADS, _PORTABLE_CLUSTER = 1024, 8
_PDL, _FIRST_WITH_PDL = {"programmatic_stream_serialization": (1,)}, 90


def launch(kernel: Kernel, values: Mapping[str, Any]) -> None:
    if bool(kernel._grid) != bool(kernel._block):
        raise UsageError(f"{kernel.__name__} needs both a grid and a block, such as --block 256.")
    geometry = _checked(kernel._launch(values)) if kernel._grid else None
    if into := launch_log.current():
        _record(kernel, values, geometry, into)
        return
    unwrapped = (v.tensor if isinstance(v, TensorMap) else v for v in values.values())
    devices = {value.device for value in unwrapped if isinstance(value, torch.Tensor)}
    if any(device.type != "cuda" for device in devices) or not (
        devices or torch.cuda.is_available()
    ):
        raise NeedsGpu
    if torch.version.hip:  # It calls AMD's GPUs cuda too.
        raise NeedsGpu
    index = next(iter(devices)).index if devices else torch.cuda.current_device()
    with torch.cuda.device(index):
        version = (kernel._modified_ns, flag_variables())
        program, target, loaded = _load(kernel.path, kernel.name, bool(geometry), index, version)
        packed = _packed(kernel, program, values)
        if geometry is None:
            loaded.call([None if p.is_pointer else p.dtype for p in program.parameters], packed)
        elif all(geometry.grid):
            shared_bytes = loaded.static_shared_bytes + geometry.shared_bytes
            _require_room(target, shared_bytes, math.prod(geometry.block) <= loaded.most_threads)
            overlaps = kernel._launch_pdl and target.sm >= _FIRST_WITH_PDL
            loaded.launch(geometry, packed, _PDL if overlaps else None)


@functools.cache
def _load(
    path: Path, name: str | None, as_kernel: bool, index: int, version: object
) -> tuple[Program, Target, Any]:
    from kernellab._runtimes.cuda.launching import HostFunction, LoadedKernel

    info: Any = torch.cuda.get_device_properties(index)
    sm = 10 * info.major + info.minor
    known = TARGETS.get(f"sm_{sm}")
    target = known or Target(f"sm_{sm}", sm, shared_bytes=info.shared_memory_per_block_optin)
    program = build(path, name, target, as_kernel)
    if program.symbol:
        loaded = LoadedKernel(program.stages["cubin"], program.symbol)
        if math.prod(_cluster(program, program.symbol)) > _PORTABLE_CLUSTER:
            loaded.configure({"non_portable_cluster_size_allowed": 1})
        return program, target, loaded
    assert program.library
    return program, target, HostFunction(program.library, program.name)


def _record(
    kernel: Kernel, values: Mapping[str, Any], geometry: Launch | None, into: LaunchLog
) -> None:
    program = build(kernel.path, kernel.name, into.target, geometry is not None)
    _packed(kernel, program, values)
    # Which of the file's kernels a host function launches, and how, shows only as it runs.
    in_file = cuobjdump.usages(program.stages["cubin"])
    entries = [name for name in in_file if f".entry {name}(".encode() in program.stages["ptx"]]
    for symbol in [program.symbol] if program.symbol else entries:
        bare = Binary(
            name=symbol,
            language="cuda",
            target=into.target.name,
            stages=program.stages,
            launch=geometry and replace(geometry, cluster=_cluster(program, symbol)),
        )
        binary = cuobjdump.completed(bare, into.target)
        assert binary.resources
        _require_room(into.target, binary.resources.shared_bytes, binary.resources.occupancy != 0)
        into.add(binary)


def _cluster(program: Program, symbol: str) -> tuple[int, int, int]:
    return abi.required_cluster(program.stages["ptx"].decode(errors="replace"), symbol)


def _packed(kernel: Kernel, program: Program, values: Mapping[str, Any]) -> list[bytes]:
    values = {k: _encoded(v) if isinstance(v, TensorMap) else v for k, v in values.items()}
    given = kernel._arguments(values)
    try:
        if not program.symbol:
            _require_plain(program)
        chosen = arguments.inferred(program.parameters, values) if given is None else given
        return arguments.packed(program.parameters, chosen)
    except UsageError as error:
        raise UsageError(
            f"{program.name} of {short_path(str(kernel.path))} takes "
            f"({', '.join(map(str, program.parameters))}), but {error} "
            'Say what it is passed, such as: --args "a, b, out, n, a.stride(0)".'
        ) from None


def _encoded(given: TensorMap) -> bytes:
    if launch_log.current():  # There is no driver, and the code does not depend on it.
        return bytes(tensor_map.NBYTES)
    from kernellab._runtimes.cuda.launching import encode_tensor_map

    tensor = given.tensor
    geometry = tuple(tensor.shape), given._strides_bytes, tuple(given.box)
    return encode_tensor_map(tensor.data_ptr(), tensor.itemsize, *geometry, given.swizzle_bytes)


def _require_plain(program: Program) -> None:
    for parameter in program.parameters:
        if not parameter.is_pointer and parameter.dtype in (None, "f16", "bf16"):
            raise UsageError("a host function can be given only pointers, integers and floats.")


def _checked(geometry: Launch) -> Launch:
    block, grid = geometry.block, geometry.grid
    fits = all(length <= most for length, most in zip(block, _LARGEST_BLOCK, strict=True))
    if not fits or not 1 <= math.prod(block) <= _MOST_THREADS:
        raise UsageError(f"The block {block} is not possible. Take 1 to 1,024 threads, 64 along z.")
    if any(length > most for length, most in zip(grid, _LARGEST_GRID, strict=True)):
        raise DeviceLimit(f"Its grid {grid} has more than 65,535 blocks along y or z.")
    return geometry


def _require_room(target: Target, shared_bytes: int, threads_fit: bool) -> None:
    if shared_bytes > target.shared_bytes:
        raise DeviceLimit(
            f"It needs {shared_bytes:,} bytes of shared memory, and {target} has "
            f"{target.shared_bytes:,} for a block."
        )
    if not threads_fit:
        raise DeviceLimit("Its registers or its launch bounds do not allow so large a block.")
