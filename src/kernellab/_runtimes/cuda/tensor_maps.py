"""The driver's encoding of a tensor for the TMA."""

import ctypes
import functools

from cuda.bindings import driver as cu

from kernellab._runtimes.cuda.driver import ok

# Copies only move bits, so a type's width is all that matters.
_WIDTHS = {1: "UINT8", 2: "UINT16", 4: "UINT32", 8: "UINT64"}


@functools.lru_cache(256)
def encoded(
    address: int,
    itemsize: int,
    shape: tuple[int, ...],
    strides_bytes: tuple[int, ...],
    box: tuple[int, ...],
    swizzle_bytes: int,
) -> bytes:
    swizzle = f"{swizzle_bytes}B" if swizzle_bytes else "NONE"
    found = ok(
        cu.cuTensorMapEncodeTiled(
            getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{_WIDTHS[itemsize]}"),
            len(shape),
            address,
            [cu.cuuint64_t(length) for length in reversed(shape)],
            # The driver refuses a null pointer even where it reads no stride.
            [cu.cuuint64_t(stride) for stride in reversed(strides_bytes or (0,))],
            [cu.cuuint32_t(side) for side in reversed(box)],
            [cu.cuuint32_t(1) for _ in box],
            cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(cu.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
            cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    )
    return ctypes.string_at(found.getPtr(), 128)
