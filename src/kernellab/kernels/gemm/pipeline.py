"""What a launch of a kernel that builds on pipeline.cuh needs."""

from kernellab.kernels.gemm.cost_model import Schedule

SHARED_BYTES = 227 << 10
_MOST_STAGES = 16


def threads(columns: int) -> int:
    return 384 if columns == 256 else 2 * columns + 128


def ring(schedule: Schedule) -> dict[str, int]:
    """As many stages as fit, each with two barriers, beside the places that results leave from."""
    rows, columns, *_ = schedule
    groups = threads(columns) // 128 - 1
    # A block that takes a single tile has a split's barrier instead.
    places = min(2 * rows * columns, groups * 8192) if schedule.loops else 8
    stage = 128 * (rows + columns) + 16
    stages = min((SHARED_BYTES - places) // stage, _MOST_STAGES)
    return {"stages": stages, "shared_bytes": stages * stage + places}
