"""What a capture costs, and how true a replay's time is. It needs an NVIDIA GPU.

python benchmarks/capture.py [waiting] [launch] [size] [time]
"""

import statistics
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import torch

import kernellab as kl

MATMUL = "gemm|nvjet"
WIDTH, LAYERS, BATCH, LENGTH = 1024, 12, 48, 512


def training_step():
    """A small transformer's, which holds about 10 GB at its peak."""
    with torch.device("cuda"):
        layers = [
            torch.nn.TransformerEncoderLayer(WIDTH, 16, 4 * WIDTH, 0.0, "gelu", batch_first=True)
            for _ in range(LAYERS)
        ]
        model = torch.nn.Sequential(*layers).bfloat16()
        batch = torch.randn(BATCH, LENGTH, WIDTH, dtype=torch.bfloat16)
    optimizer = torch.optim.AdamW(model.parameters())

    def step():
        start = time.perf_counter()
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.synchronize()
        return time.perf_counter() - start

    step()
    return step


def waiting(folder):
    """Steps take turns, with and without a capture whose launch never comes."""
    capture, step = kl.capture(folder / "never", kernel=MATMUL, skip=10**9), training_step()
    plain, watched = [], []
    for _ in range(7):
        plain.append(step())
        with capture:
            watched.append(step())
    plain_s, watched_s = statistics.median(plain), statistics.median(watched)
    print(
        f"A step that holds {torch.cuda.max_memory_allocated() / 1e9:.1f} GB takes "
        f"{plain_s * 1e3:.1f} ms, and {watched_s / plain_s:.3f}× that while a capture waits."
    )


def per_launch(folder):
    x, times_us = torch.ones(8, device="cuda"), []
    for around in (nullcontext(), nullcontext(), kl.capture(folder / "none", kernel="^$", skip=1)):
        with around:
            start = time.perf_counter()
            for _ in range(5000):
                x.neg_()
            times_us.append((time.perf_counter() - start) / 5000 * 1e6)
    print(f"A launch takes the host {times_us[1]:.1f} µs, and {times_us[2]:.1f} µs while it waits.")


def size(folder):
    """The step's first matmul makes the queries, keys and values. Scrubbing would shrink it."""
    step = training_step()
    with kl.capture(folder / "first", kernel=MATMUL, count=1, scrub=False) as capture:
        seconds = step()
    rows = BATCH * LENGTH
    operands = 2 * (rows * WIDTH + 3 * WIDTH * WIDTH + rows * 3 * WIDTH)
    nbytes = sum(file.stat().st_size for file in capture.bundles[0].iterdir())
    print(
        f"Its bundle has {nbytes / 1e6:.0f} MB, {nbytes / operands:.2f}× its operands. "
        f"The step that saved it took {seconds:.1f} s."
    )


def timing(folder):
    for n in (1024, 2048):
        a, b = torch.randn(2, n, n, device="cuda", dtype=torch.bfloat16)
        with kl.capture(folder / str(n), kernel=MATMUL, count=1, scrub=False):
            torch.matmul(a, b)
        replayed = kl.replay(folder / str(n), profile=True).runs[0].time_us.value
        benched = kl.bench("gemm", "torch", baseline="torch", cases={"m=n=k": n}, dtype="bf16")
        ratio = replayed / benched.runs[0].time_us.value
        print(f"cuBLAS's bf16 matmul of {n} replays in {replayed:.1f} µs, {ratio:.3f}× bench's.")


def main():
    studies = {"waiting": waiting, "launch": per_launch, "size": size, "time": timing}
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or studies:
            studies[name](Path(folder))


if __name__ == "__main__":
    main()
