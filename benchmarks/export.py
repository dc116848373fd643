"""What an exported rule loses: gemm over 30 shapes, with at most 4 configurations.

python benchmarks/export.py [--budget SECONDS]

The target is under 3% on average to the best of each shape. The yardstick is every configuration,
timed again after the export: at the 30 shapes, and at 15 that the rule never saw. Without
a GPU it runs a blocked matmul in torch at small shapes, which only exercises this script.
"""

import argparse
import gc
import itertools
import os
import random
import runpy
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import mean

import torch
from timers import Bench

import kernellab as kl
from kernellab._runtimes import default_device, open_runtime

TARGET, MOST_CONFIGS, TUNED, HELD_OUT = 0.03, 4, 30, 15
GEMM = kl.Problem(torch.matmul, "a:T[m,k] b:T[k,n] -> T[m,n]", name="gemm", flops="2*m*n*k")
# Batches of tokens, times the layers of transformers.
ROWS = (16, 64, 128, 256, 512, 1024, 2048, 4096, 8192)
LAYERS = [(1024, 1024), (4096, 1024), (4096, 4096), (6144, 4096), (14336, 4096), (4096, 14336)]


def blocked(a, b, *, tile):
    rows, columns = tile
    out = a.new_empty(len(a), b.shape[1])
    for i, j in itertools.product(range(0, len(a), rows), range(0, b.shape[1], columns)):
        out[i : i + rows, j : j + columns] = a[i : i + rows] @ b[:, j : j + columns]
    return out


def subject():
    """The function, its tiles, the options, and by how much the shapes shrink."""
    if torch.cuda.is_available():
        from kernellab.kernels.gemm.with_triton import SPACE, matmul

        return matmul, SPACE["tile"], {"dtype": "f16", "cache": "rotating"}, 1
    tiles = [(16, 512), (512, 32), (64, 64), (128, 256), (256, 128)]
    return blocked, tiles, {"dtype": "f32", "device": "cpu", "cache": "warm"}, 32


def losses(fn, tiles, config, shapes, options):
    """At each shape: of the rule, and of each tile alone."""
    runtime, fns = open_runtime(default_device()), [partial(fn, tile=tile) for tile in tiles]
    for shape in shapes:
        case = {**shape, "dtype": options["dtype"]}
        bench = Bench(runtime, GEMM, case, fns, cache=options["cache"], rounds=10)
        own = dict(zip(map(str, tiles), bench.times_us(), strict=True))
        del bench
        gc.collect()
        each = {name: time / min(own.values()) - 1 for name, time in own.items()}
        yield each[str(config(**shape)["tile"])], each


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=float, default=1.0)
    fn, tiles, options, shrink = subject()
    options["budget"] = parser.parse_args().budget
    shapes = [
        {"m": max(m // shrink, 1), "n": n // shrink, "k": k // shrink}
        for m, (n, k) in itertools.product(ROWS, LAYERS)
    ]
    shapes = random.Random(0).sample(shapes, TUNED + HELD_OUT)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["KERNELLAB_CACHE"], file = folder, Path(folder, "picks.py")
        impl = kl.Impl(fn, tune={"tile": tiles})
        result = kl.tune(
            GEMM, impl, cases=shapes[:TUNED], export=file, max_configs=MOST_CONFIGS, **options
        )
        if not file.exists():
            sys.exit(str(result))
        config, export = runpy.run_path(str(file))["config"], result.export
        print(f"{result.runs[0].device}: {len(export.configs)} of {len(tiles)} configurations")
        print(f"{'':28}{'mean':>8}{'worst':>8}  mean of the best single one")
        print(f"{'as the export states':28}{export.mean_loss:8.1%}{export.worst_loss:8.1%}")
        means = []
        for name, own in (("tuned on", shapes[:TUNED]), ("held out", shapes[TUNED:])):
            rule, alone = zip(*losses(fn, tiles, config, own, options), strict=True)
            single = min(mean(each[tile] for each in alone) for tile in alone[0])
            label = f"afresh, {len(own)} shapes {name}"
            print(f"{label:28}{mean(rule):8.1%}{max(rule):8.1%}  {single:.1%}")
            means.append(mean(rule))
    if not torch.cuda.is_available():
        print("There is no GPU, so the target was not judged.")
        return 3
    print(f"Under {TARGET:.0%} on average at the tuned shapes: {means[0] < TARGET}")
    return int(not means[0] < TARGET)


if __name__ == "__main__":
    sys.exit(main())
