"""Which way of addressing tiles gives TMA loads on an NVIDIA GPU, and what is that worth?

    python on_nvidia.py OUT

writes result.json, table.md and plot.png. With no GPU it compiles for sm_90 and judges the code.
"""

import inspect
import sys
from pathlib import Path

import matmuls
import torch
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import kernellab as kl

BM, BN, BK = 128, 128, 64
SIZES = "m=n=k=256:4096:128"
WHOLE_TILES = f"m % {BM} == 0 and n % {BN} == 0 and k % {BK} == 0"
# Newer Tritons keep the name, and raise as it is compiled.
HAS_BLOCK_POINTERS = "NotImplementedError" not in inspect.getsource(tl.make_block_ptr)


def launch(kernel, a, b, wrap=lambda tensor, tile: tensor):
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    operands = wrap(a, [BM, BK]), wrap(b, [BK, BN]), wrap(c, [BM, BN])
    kernel[m // BM, n // BN](*operands, m, n, k, BM, BN, BK, num_warps=4, num_stages=3)
    return c


def with_pointers(a, b):
    return launch(matmuls.pointers, a, b)


def with_block_pointers(a, b):
    if not HAS_BLOCK_POINTERS:
        raise kl.Unsupported("This Triton has no block pointers.")
    return launch(matmuls.block_pointers, a, b)


def with_descriptors(a, b):
    return launch(matmuls.descriptors, a, b, TensorDescriptor.from_tensor)


SOUND = [kl.has("tensor_cores"), kl.has("async_loads"), kl.lacks("spills")]
WITHOUT_TMA = [*SOUND, kl.lacks("block_loads")]
WITH_TMA = [
    *SOUND,
    # Before Hopper, descriptors fall back to pointers without a word.
    kl.has("block_loads", when="sm >= 90"),
    kl.has("async_tma_copy_global_to_local", stage="ttgir", when="sm >= 90"),
    kl.in_order("UTMALDG", "GMMA|UTC.MMA", "UTMASTG", stage="sass", when="sm in (90, 100)"),
]

PROBLEM = kl.Problem(
    torch.matmul,
    "a:f16[m,k] b:f16[k,n] -> f16[m,n]",
    name="matmul",
    flops="2*m*n*k",
    cases=SIZES,
    impls={
        "pointers": kl.Impl(with_pointers, requires=WHOLE_TILES, expect=WITHOUT_TMA),
        "block pointers": kl.Impl(
            with_block_pointers,
            requires=WHOLE_TILES,
            expect=WITHOUT_TMA if HAS_BLOCK_POINTERS else None,
        ),
        "descriptors": kl.Impl(with_descriptors, requires=WHOLE_TILES, expect=WITH_TMA),
    },
    baseline="pointers",
)


def rates_of(result):
    """TFLOP/s by implementation and size."""
    rates = {}
    for run in result.runs:
        if run.tflops:
            rates.setdefault(run.impl, {})[run.case["m"]] = run.tflops
    return rates


def table(rates):
    sizes = sorted({size for own in rates.values() for size in own})
    rows = [["m=n=k", *rates], ["---:"] * (1 + len(rates))]
    for size in sizes:
        rows.append(
            [str(size), *(f"{own[size]:.1f}" if size in own else "" for own in rates.values())]
        )
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def plot(rates, card, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for (name, own), marker in zip(rates.items(), "osD", strict=False):
        axes.plot(list(own), list(own.values()), marker=marker, markersize=3, label=name)
    axes.set(title=f"f16 matmul on {card}", xlabel="m = n = k", ylabel="TFLOP/s", ylim=0)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)


def main(out):
    problem = f"{__file__}:PROBLEM"
    if not torch.cuda.is_available():
        print(result := kl.compile(problem, target="sm_90", out=out))
        return result.status
    print(result := kl.bench(problem, json=out / "result.json"))
    rates = rates_of(result)
    (out / "table.md").write_text(table(rates))
    plot(rates, result.runs[0].device, out / "plot.png")
    return result.status


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
