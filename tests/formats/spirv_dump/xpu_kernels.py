"""Compiles the tests' kernels into a folder. It runs under Triton for Intel GPUs, with no GPU."""

import json
import sys
from pathlib import Path
from unittest import mock

import triton
import triton.language as tl
from triton.backends import backends
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def scale(x, y, out, factor, n, BLOCK: tl.constexpr, FLAW: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    value = tl.load(x + at, inside) * factor - tl.load(y + at, inside)
    if FLAW == "tail":
        inside = at < n // BLOCK * BLOCK
    if FLAW == "idle":
        inside = at < -n
    if FLAW == "wild":
        out += n.to(tl.int64) << 40
    if FLAW == "accumulates":
        value += tl.load(out + at, inside)
    tl.store(out + at, value, inside)


@triton.jit
def product(a, b, c, ROWS: tl.constexpr, SIDE: tl.constexpr):
    columns = tl.arange(0, SIDE)
    upper = tl.arange(0, ROWS)[:, None] * SIDE + columns
    tl.store(c + upper, tl.dot(tl.load(a + upper), tl.load(b + columns[:, None] * SIDE + columns)))


@triton.jit
def blocks(a, c, SIDE: tl.constexpr):
    tile = tl.load(tl.make_block_ptr(a, (SIDE, SIDE), (SIDE, 1), (0, 0), (SIDE, SIDE), (1, 0)))
    target = tl.make_block_ptr(c, (SIDE, SIDE), (SIDE, 1), (0, 0), (SIDE, SIDE), (1, 0))
    tl.store(target, tl.dot(tile, tile))


@triton.jit
def row_sums(x, sums, row_stride, column_stride, COLUMNS: tl.constexpr):
    row = tl.program_id(1) + tl.program_id(2) * tl.num_programs(1)
    values = tl.load(x + row * row_stride + tl.arange(0, COLUMNS) * column_stride)
    tl.store(sums + row, tl.sum(values))


@triton.jit
def scalars(out, i1, u1, i8, i16, i32, i64, u8, u16, u32, u64, fp16, bf16, fp32, fp64):
    given = (i1, u1, i8, i16, i32, i64, u8, u16, u32, u64, fp16, bf16, fp32, fp64)
    for index in tl.static_range(14):
        tl.store(out + index, given[index].to(tl.float64))


@triton.jit
def copy(source, target, nbytes):
    at = tl.arange(0, 256)
    tl.store(target + at, tl.load(source + at, at < nbytes), at < nbytes)


FLAWS = ("", "tail", "idle", "wild", "accumulates")
SCALE = ["*fp32", "*fp32", "*fp32", "fp32", "i32"]
KERNELS = {
    **{flaw or "scale": (scale, SCALE, [128, flaw], 4) for flaw in FLAWS},
    "narrow": (scale, SCALE, [128, ""], 1),
    **{t: (product, [f"*{t}", f"*{t}", "*fp32"], [16, 32], 2) for t in ("fp32", "fp16", "bf16")},
    "i8": (product, ["*i8", "*i8", "*i32"], [32, 32], 2),
    "blocks": (blocks, ["*fp16", "*fp32"], [32], 2),
    "row_sums": (row_sums, ["*fp32", "*fp32", "i32", "i32"], [256], 4),
    "scalars": (scalars, ["*fp64", *scalars.arg_names[1:]], [], 1),
    "copy": (copy, ["*i8", "*i8", "i32"], [], 1),
}
DEVICE = {
    "sub_group_sizes": [16, 32],
    "max_num_sub_groups": 64,
    "max_work_group_size": 1024,
    "has_fp64": True,
    "has_subgroup_matrix_multiply_accumulate": True,
}


def main(folder):
    described = {}
    for name, (kernel, types, constants, warps) in KERNELS.items():
        signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants), strict=True))
        fixed = dict(zip(kernel.arg_names[len(types) :], constants, strict=True))
        compiled = triton.compile(
            ASTSource(kernel, signature, fixed),
            GPUTarget("xpu", DEVICE | {"has_subgroup_2d_block_io": kernel is blocks}, 16),
            {"num_warps": warps, "threads_per_warp": 16},
        )
        (folder / f"{name}.spv").write_bytes(compiled.asm["spv"])
        described[name] = {
            "num_warps": warps,
            "threads_per_warp": 16,
            "shared_memory": compiled.metadata.shared,
            "kernel_name": compiled.metadata.name,
            "spv_name": f"{name}.spv",
            "build_flags": compiled.metadata.build_flags,
            "ctypes": types,
        }
    (folder / "kernels.json").write_text(json.dumps(described))


if __name__ == "__main__":
    # The backend builds a C++ helper against oneAPI, only to learn the architecture's name.
    helper = mock.Mock(**{"return_value.parse_device_arch.return_value": ""})
    with mock.patch.dict(
        backends["intel"].compiler.__init__.__globals__, compile_module_from_src=helper
    ):
        main(Path(sys.argv[1]))
