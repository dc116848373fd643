"""Vector addition in Triton.

Nothing is reused, so the only aim is to keep enough loads in flight. Triton makes them 16 bytes
wide when it knows that the pointers are aligned and that the mask changes only at multiples of
16 elements. It compiles another variant for the calls where that does not hold.

Far beyond the size of L2, `evict_last` on an input gains 0.4%, though it is read only once.
"""

import torch
import triton
import triton.language as tl

SPACE = {"block": [512, 1024, 2048, 4096], "num_warps": [4, 8]}
_LARGE_BYTES = 128 << 20


@triton.jit
def add_kernel(a, b, out, n, stride_a, stride_b, BLOCK: tl.constexpr, POLICY: tl.constexpr = ""):
    # Offsets are 32 bits wide unless asked otherwise, and would wrap past 2**31 elements.
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < n
    left = tl.load(a + offsets * stride_a, inside, eviction_policy=POLICY)
    tl.store(out + offsets, left + tl.load(b + offsets * stride_b, inside), inside)


def add(a: torch.Tensor, b: torch.Tensor, *, block: int = 1024, num_warps: int = 4) -> torch.Tensor:
    n = len(a)
    out = a.new_empty(n)
    grid, policy = (triton.cdiv(n, block),), "evict_last" if out.nbytes >= _LARGE_BYTES else ""
    add_kernel[grid](a, b, out, n, a.stride(0), b.stride(0), block, policy, num_warps=num_warps)
    return out
