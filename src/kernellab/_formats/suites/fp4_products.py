"""torch's block-scaled product of fp4 matrices, which it only has for Blackwell, on any device."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from kernellab._libraries.torch import scaled_mm

_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_TILE_ROWS, _TILE_BLOCKS = 128, 4


def fp4_values(packed: torch.Tensor) -> torch.Tensor:
    """The last axis doubles. The low four bits of a byte come first."""
    codes = packed.view(torch.uint8)
    codes = torch.stack([codes & 15, codes >> 4], -1).flatten(-2 if packed.ndim else 0)
    table = torch.tensor([*_MAGNITUDES, *(-size for size in _MAGNITUDES)], device=packed.device)
    return table[codes.int()]


def _dequantised(packed: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    """The scales lie as cuBLAS takes them: in tiles of 128 rows by 4 blocks, each stored 32×4×4."""
    values, is_mx = fp4_values(packed), scales.dtype == torch.float8_e8m0fnu
    (rows, length), block = values.shape, 32 if is_mx else 16
    factors = (scales.view(torch.uint8).float() - 127).exp2() if is_mx else scales.float()
    tiles = factors.reshape(-(-rows // _TILE_ROWS), -1, 32, _TILE_ROWS // 32, _TILE_BLOCKS)
    factors = tiles.permute(0, 3, 2, 1, 4).flatten(0, 2).flatten(1)
    return values * factors[:rows].repeat_interleave(block, 1)[:, :length]


def _product(
    input: torch.Tensor,
    mat2: torch.Tensor,
    scale_a: torch.Tensor,
    scale_b: torch.Tensor,
    bias: torch.Tensor | None = None,
    scale_result: object = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> torch.Tensor:
    result = _dequantised(input, scale_a) @ _dequantised(mat2.T, scale_b).T
    return (result if bias is None else result + bias).to(out_dtype or torch.bfloat16)


class Fp4Products(TorchFunctionMode):
    """Inside, the product is one of the dequantised matrices, so it also runs in float64."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        is_fp4 = func is scaled_mm.get() and args and args[0].dtype == torch.float4_e2m1fn_x2
        return (_product if is_fp4 else func)(*args, **(kwargs or {}))
