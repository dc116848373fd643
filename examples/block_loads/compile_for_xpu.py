"""Compiles a kernel of matmuls.py for Intel's Data Center GPU Max, with no such GPU.

    python compile_for_xpu.py KERNEL OUT SIZE...

It runs in triton-xpu's environment, and writes each stage to OUT/SIZE/KERNEL.STAGE.
"""

import sys
from pathlib import Path
from types import SimpleNamespace

import matmuls
import triton
from triton.backends import backends
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

CARD = {
    "sub_group_sizes": [16, 32],
    "max_work_group_size": 1024,
    "max_num_sub_groups": 64,
    "has_fp64": True,
    "has_subgroup_matrix_multiply_accumulate": True,
    "has_subgroup_2d_block_io": True,
}
TILE = {"BM": 128, "BN": 128, "BK": 32}


def build(kernel, size):
    """As a launch would: Triton is told which arguments are multiples of 16."""
    types = dict.fromkeys("abc", "*fp16") | dict.fromkeys("mnk", "i32")
    aligned = [name for name in types if name in "abc" or size % 16 == 0]
    hints = {(kernel.arg_names.index(name),): [["tt.divisibility", 16]] for name in aligned}
    source = ASTSource(kernel, types | dict.fromkeys(TILE, "constexpr"), TILE, hints)
    options = {"num_warps": 16, "threads_per_warp": 16}
    return triton.compile(source, GPUTarget("xpu", CARD, 16), options)


def main(name, out, *sizes):
    # The back end would build a C++ module with oneAPI, only to learn the GPU's name.
    nameless = SimpleNamespace(parse_device_arch=lambda number: "")
    backends["intel"].compiler.__init__.__globals__["compile_module_from_src"] = lambda *_: nameless
    for size in sizes:
        compiled = build(getattr(matmuls, name), int(size))
        (folder := Path(out, size)).mkdir(parents=True, exist_ok=True)
        for stage in ("ttir", "ttgir", "llir", "spv"):
            code = compiled.asm[stage]
            (folder / f"{name}.{stage}").write_bytes(code if stage == "spv" else code.encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
