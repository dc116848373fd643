"""The best bundled kernel over the vendor's, in the same shuffled rounds with a cold cache.

python benchmarks/kernels.py [WORD ...]

Words choose the rows whose titles hold them. Needs a Hopper GPU for the targets to mean anything.
"""

import importlib.util
import statistics
import sys
from dataclasses import dataclass

import torch

import kernellab as kl

LAYERS = [f"m=16,128,2048 n={n} k={k}" for n, k in ((4096, 4096), (14336, 4096), (4096, 14336))]
SWEEP = "m=256:4096:256 n=1536 k=512,65536"
ROWS = [f"m={2**27 // n} n={n}" for n in (1024, 4096, 8192, 16384, 32768)]
WIDTHS = [f"m={-(-(2**27) // n)} n={n}" for n in (3000, 5120, 20480, 65536, 131072)]
VOCABULARIES = [f"m={-(-(2**27) // n)} n={n}" for n in (50257, 131072, 262144)]
HEADS = [f"b={16384 // s} s={s} causal=False,True" for s in (1024, 2048, 4096, 8192, 16384)]


@dataclass
class Row:
    """`mean` is the target for the geometric mean, and `least` that for every case."""

    title: str
    problem: str
    impls: str
    dtype: str
    cases: object
    mean: float
    least: float = 0.0
    baseline: object = None


def compiled(problem):
    return f"{__file__}:compiled_{problem}"


@torch.compile(dynamic=False, fullgraph=True)
def compiled_add(a, b):
    return a + b


@torch.compile(dynamic=False, fullgraph=True)
def compiled_softmax(x):
    return x.softmax(-1)


@torch.compile(dynamic=False, fullgraph=True)
def compiled_rms_norm(x, weight, eps):
    return torch.nn.functional.rms_norm(x, weight.shape, weight, eps)


SQUARES = "m=n=k=1024,2048,4096,6144,8192"
TABLE = [
    Row("gemm bf16, squares", "gemm", "triton cuda", "bf16", SQUARES, 1.0, 0.92),
    Row("gemm bf16, layers", "gemm", "triton cuda", "bf16", LAYERS, 0.95),
    Row("gemm TF32, b by columns", "gemm_nt", "triton cuda", "tf32", SWEEP, 0.95),
    Row("gemm TF32, b by rows", "gemm", "triton cuda", "tf32", SWEEP, 0.95),
    Row("gemm bf16, cuTile", "gemm", "cutile", "bf16", "m=n=k=4096", 0.9),
    Row("gemv f32", "gemv", "triton cuda", "f32", {"m=k": [2**i for i in range(10, 16)]}, 1.0),
    *(
        Row(f"{name} over torch.compile", name, impls, "bf16", cases, 1.0, 0.99, compiled(name))
        for name, impls, cases in (
            ("add", "triton cutile cuda", {"n": [2**27, 2**29]}),
            ("softmax", "triton cutile cuda", ROWS + VOCABULARIES),
            ("rms_norm", "triton cuda", ROWS + WIDTHS),
        )
    ),
    Row("attention bf16 over flash", "attention", "triton cuda", "bf16", HEADS, 1.4),
    Row("attention bf16 over cuDNN", "attention", "triton cuda", "bf16", HEADS, 1.0, 0.0, "cudnn"),
]


def installed(impls):
    return [i for i in impls.split() if i != "cutile" or importlib.util.find_spec("cuda.tile")]


def best_runs(row):
    """Of several implementations, the lab has measured the fastest a second time."""
    impls = installed(row.impls)
    result = kl.bench(row.problem, impls, cases=row.cases, dtype=row.dtype, baseline=row.baseline)
    if not result.ok:
        sys.exit(str(result))
    return [run for run in result.runs if run.impl in impls and (run.best or len(impls) == 1)]


def lowest(runs, ratios):
    """The values that set the case of the lowest ratio apart."""
    case = runs[ratios.index(min(ratios))].case
    return " ".join(f"{k}={v}" for k, v in case.items() if any(r.case[k] != v for r in runs))


def line(title, runs, ratios, mean, least):
    found = statistics.geometric_mean(ratios)
    target = f"{mean:.2f}" + (f", none under {least:.2f}" if least else "")
    verdict = "met" if found >= mean and min(ratios) >= least else "missed"
    spread = f"{min(ratios):.3f} to {max(ratios):.3f} | {lowest(runs, ratios)}"
    return f"| {title} | {len(ratios)} | {found:.3f} | {spread} | {target} | {verdict} |"


def main(words):
    print("| | Cases | Geometric mean | Range | Lowest at | Target | |\n" + "|---" * 7 + "|")
    for row in TABLE:
        if words and not any(word in row.title for word in words):
            continue
        if not installed(row.impls):
            print(f"| {row.title} | 0 | | | | | needs cuTile |")
            continue
        runs = best_runs(row)
        print(line(row.title, runs, [run.speedup.value for run in runs], row.mean, row.least))
        if row.baseline == compiled(row.problem):
            shares = [run.limit.share for run in runs]
            print(line(f"{row.problem} over a copy", runs, shares, 0.95, 0.95), flush=True)
    print(f"\n{torch.cuda.get_device_name()}, torch {torch.__version__}")


if __name__ == "__main__":
    main(sys.argv[1:])
