"""What cuobjdump reads from a cubin: its kernels, their resources and their SASS."""

import math
import re
import tempfile
from pathlib import Path

from msgspec.structs import replace

from kernellab._model.binary import Binary, Extent, Resources, Target
from kernellab._model.errors import NotInstalled
from kernellab._toolchains.cache import cached, digest
from kernellab._toolchains.programs import call, find_cuda_program, identity

_INSTALL = "pip install --upgrade nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm"
_USAGE = re.compile(r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+) LOCAL:(\d+)")
_RESERVED_SHARED_BYTES = 1024  # What the system takes from each block, from Ampere on.
_SCHEDULERS, _REGISTERS_PER_SCHEDULER, _REGISTER_UNIT = 4, 16_384, 256


def _dump(cubin: bytes, *flags: str) -> str:
    cuobjdump, nvdisasm = (
        find_cuda_program(name, wheels_first=True) for name in ("cuobjdump", "nvdisasm")
    )
    if cuobjdump is None or nvdisasm is None:
        raise NotInstalled(f"Reading a cubin needs cuobjdump and nvdisasm: {_INSTALL}")

    def dump() -> dict[str, bytes]:
        with tempfile.NamedTemporaryFile(prefix="kernellab-", suffix=".cubin") as file:
            Path(file.name).write_bytes(cubin)
            done = call([cuobjdump, *flags, file.name], {"NVDISASM_PATH": str(nvdisasm.parent)})
        if done.returncode:
            said = (done.stderr or done.stdout).replace(file.name, "the cubin").strip()[-300:]
            raise NotInstalled(f"{said}\nIf the compiler is newer than {cuobjdump}: {_INSTALL}")
        return {"text": done.stdout.encode()}

    key = digest("cuobjdump", identity(cuobjdump), identity(nvdisasm), flags, cubin)
    return cached(key, dump)["text"].decode()


def usages(cubin: bytes, sm: int = 0) -> dict[str, Resources]:
    """By symbol, with the static shared memory. From Hopper on, the cubin counts the system's."""
    reserved = _RESERVED_SHARED_BYTES if sm >= 90 else 0
    return {
        name: Resources(int(registers), int(stack) + int(local), max(int(shared) - reserved, 0))
        for name, registers, stack, shared, local in _USAGE.findall(_dump(cubin, "-res-usage"))
    }


def sass(cubin: bytes, name: str) -> str:
    return _dump(cubin, "-sass", "-fun", name)


def required_block(cubin: bytes) -> Extent | None:
    """The block that the only kernel of a cubin was compiled for."""
    pattern = r"EIATTR_REQNTID\s+Format:\s+\w+\s+Value:\s+(\w+) (\w+) (\w+)"
    found = re.search(pattern, _dump(cubin, "-elf"))
    return (int(found[1], 0), int(found[2], 0), int(found[3], 0)) if found else None


def completed(binary: Binary, target: Target) -> Binary:
    """The binary, with the SASS and the resources that follow from its cubin and its launch."""
    cubin, launch = binary.stages["cubin"], binary.launch
    usage = usages(cubin, target.sm)[binary.name]
    shared_bytes = usage.shared_bytes + (launch.shared_bytes if launch else 0)
    threads = math.prod(launch.block) if launch else 0
    share = occupancy(target, usage.registers, threads, shared_bytes) if threads else None
    return replace(
        binary,
        stages={**binary.stages, "sass": sass(cubin, binary.name).encode()},
        resources=replace(usage, shared_bytes=shared_bytes, occupancy=share),
    )


def occupancy(target: Target, registers: int, threads: int, shared_bytes: int) -> float:
    """The share of warps that can be resident, with all the shared memory that the GPU can give."""
    warps = -(-threads // target.warp_size)
    # A warp's registers all come from the file of one scheduler.
    warp_registers = _round_up(max(registers, 1) * target.warp_size, _REGISTER_UNIT)
    warps_by_registers = _REGISTERS_PER_SCHEDULER // warp_registers * _SCHEDULERS
    reserved, unit = (_RESERVED_SHARED_BYTES, 128) if target.sm >= 80 else (0, 256)
    by_shared = (target.shared_bytes + reserved) // _round_up(max(shared_bytes + reserved, 1), unit)
    blocks = min(target.blocks, min(target.warps, warps_by_registers) // warps, by_shared)
    return blocks * warps / target.warps


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit
