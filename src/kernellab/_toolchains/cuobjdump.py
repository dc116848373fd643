"""What cuobjdump reads from a cubin: its kernels, their resources and their SASS."""

import math
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from kernellab._binaries.occupancy import RESERVED_SHARED_BYTES, occupancy
from kernellab._model.binary import Binary, Extent, Resources, Target
from kernellab._model.errors import NotInstalled
from kernellab._toolchains.cache import cached, digest
from kernellab._toolchains.programs import call, find_cuda_program, identity

_INSTALL = "pip install --upgrade nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm"
_USAGE = re.compile(r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+) LOCAL:(\d+)")


@dataclass(frozen=True)
class Usage:
    """`shared_bytes` is the static part, with what the system reserves from Hopper on."""

    registers: int
    stack_bytes: int
    shared_bytes: int


def _dump(cubin: bytes, *flags: str) -> str:
    cuobjdump, nvdisasm = (
        find_cuda_program(name, wheels_first=True) for name in ("cuobjdump", "nvdisasm")
    )
    if cuobjdump is None or nvdisasm is None:
        raise NotInstalled(f"Reading a cubin needs cuobjdump and nvdisasm: {_INSTALL}")

    def dump() -> dict[str, bytes]:
        with tempfile.NamedTemporaryFile(prefix="kernellab-", suffix=".cubin") as file:
            Path(file.name).write_bytes(cubin)
            done = call([cuobjdump, *flags, file.name], NVDISASM_PATH=str(nvdisasm.parent))
        if done.returncode:
            said = (done.stderr or done.stdout).replace(file.name, "the cubin").strip()[-300:]
            raise NotInstalled(f"{said}\nIf the compiler is newer than {cuobjdump}: {_INSTALL}")
        return {"text": done.stdout.encode()}

    key = digest("cuobjdump", identity(cuobjdump), identity(nvdisasm), flags, cubin)
    return cached(key, dump)["text"].decode()


def usages(cubin: bytes) -> dict[str, Usage]:
    """By the symbols of its functions."""
    return {
        name: Usage(int(registers), int(stack) + int(local), int(shared))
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
    usage = usages(cubin)[binary.name]
    reserved = RESERVED_SHARED_BYTES if target.sm >= 90 else 0
    shared_bytes = max(usage.shared_bytes - reserved, 0) + (launch.shared_bytes if launch else 0)
    threads = math.prod(launch.block) if launch else 0
    share = occupancy(target, usage.registers, threads, shared_bytes) if threads else None
    return replace(
        binary,
        stages={**binary.stages, "sass": sass(cubin, binary.name).encode()},
        resources=Resources(usage.registers, usage.stack_bytes, shared_bytes, share),
    )
