"""Theoretical occupancy: how many warps fit on a multiprocessor beside one another."""

from kernellab._model.binary import Target

RESERVED_SHARED_BYTES = 1024
"""What the system takes from each block, from Ampere on."""

_SCHEDULERS = 4
_REGISTERS_PER_SCHEDULER = 16_384
_REGISTER_UNIT = 256


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


def resident_blocks(target: Target, registers: int, threads: int, shared_bytes: int) -> int:
    """For NVIDIA's GPUs, with all of the cache that can be shared memory given to it."""
    warps = -(-threads // target.warp_size)
    # A warp's registers all come from the file of one scheduler.
    warp_registers = _round_up(max(registers, 1) * target.warp_size, _REGISTER_UNIT)
    warps_by_registers = _REGISTERS_PER_SCHEDULER // warp_registers * _SCHEDULERS
    reserved, unit = (RESERVED_SHARED_BYTES, 128) if target.sm >= 80 else (0, 256)
    block_bytes = _round_up(max(shared_bytes + reserved, 1), unit)
    by_shared = (target.shared_bytes + reserved) // block_bytes
    return min(target.blocks, min(target.warps, warps_by_registers) // warps, by_shared)


def occupancy(target: Target, registers: int, threads: int, shared_bytes: int) -> float:
    blocks = resident_blocks(target, registers, threads, shared_bytes)
    return blocks * -(-threads // target.warp_size) / target.warps
