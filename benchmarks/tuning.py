"""`kernellab tune` beside `@triton.autotune` on 50 gemm configurations, from empty caches.

python benchmarks/tuning.py

Both are timed as whole processes, from start to exit. Needs a GPU.
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import torch
import triton
import triton.language as tl

import kernellab as kl
from kernellab.kernels.gemm.with_triton import tile_at

SIDE = 4096
CASE = f"m=n=k={SIDE}"
TILES = [(64, 64), (64, 128), (128, 64), (128, 128), (128, 256), (256, 128), (64, 256), (256, 64)]
CONFIGS = [
    triton.Config({"BM": bm, "BN": bn, "BK": bk}, num_warps=warps, num_stages=stages)
    for (bm, bn), bk, stages, warps in itertools.product(TILES, (32, 64), (3, 4), (4, 8))
    if bm * bn <= 128 * 128 or warps == 8
][:50]


@triton.jit
def pointer_kernel(
    a, b, c, m, n, k, a_row, a_column, b_row, b_column,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    row, column = tile_at(tl.program_id(0), m, n, BM, BN)
    i = (row + tl.arange(0, BM)).to(tl.int64)[:, None]
    j = (column + tl.arange(0, BN)).to(tl.int64)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for step in range(tl.cdiv(k, BK)):
        p = (step * BK + tl.arange(0, BK)).to(tl.int64)
        x = tl.load(a + i * a_row + p[None, :] * a_column, (i < m) & (p[None, :] < k), 0.0)
        y = tl.load(b + p[:, None] * b_row + j * b_column, (p[:, None] < k) & (j < n), 0.0)
        total = tl.dot(x, y, total)
    tl.store(c + i * n + j, total, (i < m) & (j < n))


tuned_kernel = triton.autotune(CONFIGS, key=["m", "n", "k"])(pointer_kernel)


def launch(kernel, a, b, **config):
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)

    def grid(meta):
        return (triton.cdiv(m, meta["BM"]) * triton.cdiv(n, meta["BN"]),)

    kernel[grid](a, b, c, m, n, k, *a.stride(), *b.stride(), **config)
    return c


def matmul(a, b):
    return launch(tuned_kernel, a, b)


def seconds(command, folder):
    caches = {"TRITON_CACHE_DIR": f"{folder}/triton", "KERNELLAB_CACHE": f"{folder}/lab"}
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *command], env=os.environ | caches, capture_output=True)
    if done.returncode:
        sys.exit((done.stdout + done.stderr).decode())
    return time.perf_counter() - start, done.stdout.decode()


def main():
    with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
        file = Path(ours) / "result.json"
        command = ["-m", "kernellab", "tune", "gemm", f"{__file__}:matmul", "--case", CASE]
        our_s, _ = seconds([*command, "--json", file], ours)
        their_s, their_pick = seconds([__file__, "autotune"], theirs)
        pick = next(run.config for run in kl.load(file).runs if run.best)

        # Every configuration, in many rounds, is the yardstick for both picks.
        os.environ["TRITON_CACHE_DIR"] = f"{ours}/triton"
        from timers import Bench, open_runtime

        from kernellab.kernels.gemm import PROBLEM

        runtime = open_runtime("cuda")
        fns = [partial(launch, pointer_kernel, **config.all_kwargs()) for config in CONFIGS]
        case = {"m": SIDE, "n": SIDE, "k": SIDE, "dtype": "f16"}
        times_us = Bench(runtime, PROBLEM, case, fns, rounds=30).times_us()
    our_pick = next(i for i, c in enumerate(CONFIGS) if pick.items() <= c.all_kwargs().items())
    print(f"{runtime.info.name}, {os.cpu_count()} cores, {len(CONFIGS)} configurations, {CASE}")
    for name, wall_s, index in (("kernellab", our_s, our_pick), ("autotune", their_s, their_pick)):
        behind = times_us[int(index)] / min(times_us) - 1
        print(f"{name:10}{wall_s:6.1f} s; its pick is {behind:.2%} behind the best")
    print(f"kernellab is {their_s / our_s:.2f}× as fast")


if __name__ == "__main__" and sys.argv[1:] == ["autotune"]:
    matmul(*torch.randn(2, SIDE, SIDE, dtype=torch.float16, device="cuda"))
    print(CONFIGS.index(tuned_kernel.best_config))
elif __name__ == "__main__":
    main()
