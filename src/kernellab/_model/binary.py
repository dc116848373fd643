"""Targets, and the binaries and launches that pass between a language and a device."""

import re
from typing import Any

from msgspec import Struct, field

from kernellab._model.errors import UsageError, suggest

Extent = tuple[int, int, int]

BINARY_STAGES = ("cubin", "hsaco", "spv", "tileirbc")
"""The stages that are not text."""


class Target(Struct, frozen=True):
    """An architecture to compile for, with what a multiprocessor of its flagship GPU holds.

    Attributes:
        sm: The compute capability, such as 90; 0 where it is no NVIDIA GPU.
        shared_bytes: The most that one block may use.
        blocks, warps: The most that are resident at once.
    """

    name: str
    sm: int = 0
    sms: int = 0
    shared_bytes: int = 0
    blocks: int = 0
    warps: int = 0
    warp_size: int = 32

    def __str__(self) -> str:
        return self.name


# Multiprocessors, KiB of shared memory for a block, resident blocks, resident warps.
_NVIDIA = {
    75: (40, 64, 16, 32),
    80: (108, 163, 32, 64),
    86: (84, 99, 16, 48),
    87: (16, 163, 16, 48),
    89: (142, 99, 24, 48),
    90: (132, 227, 32, 64),
    100: (148, 227, 32, 64),
    103: (148, 227, 32, 64),
    110: (20, 227, 24, 48),
    120: (170, 99, 24, 48),
    121: (48, 99, 24, 48),
}
TARGETS = {
    **{
        f"sm_{sm}{suffix}": Target(f"sm_{sm}{suffix}", sm, sms, kib << 10, blocks, warps)
        for sm, (sms, kib, blocks, warps) in _NVIDIA.items()
        for suffix in (("", "a") if sm >= 90 else ("",))
    },
    "gfx942": Target("gfx942", 0, 304, 64 << 10, 32, 32, warp_size=64),
    "gfx950": Target("gfx950", 0, 256, 160 << 10, 32, 32, warp_size=64),
}


def target_named(name: object) -> Target:
    """Reads "sm_90a", and also "SM90", 90 and "9.0"."""
    word = str(name).strip().lower()
    if found := re.fullmatch(r"(?:sm_?|compute_)?([0-9]+)\.?([0-9]a?)", word):
        word = f"sm_{found[1]}{found[2]}"
    if word not in TARGETS:
        raise UsageError(f"There is no target '{name}'. {suggest(word, TARGETS)}")
    return TARGETS[word]


class Launch(Struct, frozen=True):
    """`grid` counts blocks, `block` threads; `shared_bytes` is the dynamic shared memory."""

    grid: Extent
    block: Extent
    shared_bytes: int = 0
    cluster: Extent = (1, 1, 1)


class Resources(Struct, frozen=True):
    """
    Attributes:
        registers: Of one thread.
        spill_bytes: One thread's stack: spilled registers, and arrays that fit in none.
        shared_bytes: Of one block, static and dynamic together.
        occupancy: The share of a multiprocessor's warps that can be resident. It is 0 if no
            block fits, and None where the launch or the GPU is not known.
    """

    registers: int
    spill_bytes: int
    shared_bytes: int
    occupancy: float | None = None


class Binary(Struct, frozen=True, kw_only=True):
    """One kernel, compiled for one target.

    Attributes:
        name: Its symbol. The cubin may hold other kernels too; the "sass" stage does not.
        language: "triton", "cutile", "cute", "tilelang", "helion", "cuda", or "library" for what
            was only seen to launch.
        config: The autotuner's configuration, if it has one.
        stages: By the suffix of their files, in the compiler's order: "ttir", "ttgir", "llir",
            "ptx", "cubin", "sass", "amdgcn", "hsaco", "tileirbc", "spv". Before those come
            CuTe DSL's "mlir", TileLang's "tir" and "cu", and Helion's "triton".
    """

    name: str
    language: str
    target: str
    config: dict[str, Any] = field(default_factory=dict)
    stages: dict[str, bytes] = field(default_factory=dict)
    resources: Resources | None = None
    launch: Launch | None = None

    def text(self, stage: str) -> str:
        readable = [name for name in self.stages if name not in BINARY_STAGES]
        if stage not in readable:
            raise UsageError(f"{self.name} has no text of '{stage}'. {suggest(stage, readable)}")
        return self.stages[stage].decode(errors="replace")

    def __repr__(self) -> str:
        return f"<Binary {self.name} for {self.target}: {', '.join(self.stages)}>"
