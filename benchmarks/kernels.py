"""The best bundled kernel over the vendor's, in the same shuffled rounds.

Words choose the rows whose titles hold them: `drawn` is all whose shapes come from the seed. Needs
a Hopper GPU for the targets to mean anything. Without a GPU, the drawn rows are checked at small
sizes, and have no figures.
"""

import argparse
import importlib.util
import random
import statistics
import sys
from dataclasses import dataclass, replace

import drawn_shapes as drawn
import torch

import kernellab as kl

LAYERS = [f"m=16,128,2048 n={n} k={k}" for n, k in ((4096, 4096), (14336, 4096), (4096, 14336))]
SWEEP = "m=256:4096:256 n=1536 k=512,65536"
ROWS = [f"m={2**27 // n} n={n}" for n in (1024, 4096, 8192, 16384, 32768)]
WIDTHS = [f"m={-(-(2**27) // n)} n={n}" for n in (3000, 5120, 20480, 65536, 131072)]
VOCABULARIES = [f"m={-(-(2**27) // n)} n={n}" for n in (50257, 131072, 262144)]
HEADS = [f"b={16384 // s} s={s} causal=False,True" for s in (1024, 2048, 4096, 8192, 16384)]

PAGED = "paged_attention bf16 over dense cuDNN, drawn"
RAGGED = "paged_attention bf16, ragged, for each byte"
CPU_SHRINK = 256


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


def own(name):
    return f"{drawn.__file__}:{name}"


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


def drawn_rows(seed, most):
    shrink = 1 if torch.cuda.is_available() else CPU_SHRINK

    def cases(draw, count):
        draws = random.Random(f"{draw.__name__} {seed}")
        return [draw(draws, shrink) for _ in range(min(count, most or count))]

    loads = cases(drawn.grouped, 8)
    blocks = cases(drawn.scaled, 16)
    return [
        Row("gemm bf16, drawn", "gemm", "triton cuda", "bf16", cases(drawn.gemm, 40), 1.02, 0.95),
        Row(PAGED, own("EQUAL"), "triton", "bf16", cases(drawn.paged, 10), 0.95),
        Row("scaled_gemm by blocks, drawn", "scaled_gemm", "triton", None, blocks, 1.05),
        Row("grouped_gemm bf16, even, drawn", own("EVEN"), "triton", "bf16", loads, 1.05),
        Row("grouped_gemm bf16, skewed, drawn", own("SKEWED"), "triton", "bf16", loads, 1.05),
    ]


def installed(impls):
    return [i for i in impls.split() if i != "cutile" or importlib.util.find_spec("cuda.tile")]


def best_runs(row):
    """Of several implementations, the lab has measured the fastest a second time.

    The baseline must be right too, or the speed-up would be over the reference.
    """
    impls = installed(row.impls)
    result = kl.bench(row.problem, impls, cases=row.cases, dtype=row.dtype, baseline=row.baseline)
    if not result.ok or any(run.verdict != "right" for run in result.runs):
        sys.exit(str(result))
    return [run for run in result.runs if run.impl in impls and (run.best or len(impls) == 1)]


def ragged_row(row):
    cases = [drawn.with_room(case) for case in row.cases]
    return replace(row, title=RAGGED, problem=own("RAGGED"), cases=cases, mean=0.9)


def ragged_line(row, equal):
    """The bytes a second on ragged lengths, over cuDNN's on as many tokens in equal lengths."""
    runs = best_runs(row)
    pairs = zip(runs, equal, strict=True)
    ratios = [ours.gbs / (other.gbs / other.speedup.value) for ours, other in pairs]
    return line(row.title, runs, ratios, row.mean, row.least)


def checked_line(row):
    result = kl.check(row.problem, "triton", cases=row.cases, dtype=row.dtype)
    if not result.ok:
        sys.exit(str(result))
    return f"| {row.title} | {len(result.runs)} | | | | | right, and needs a GPU to be timed |"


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


def lines(row):
    if not torch.cuda.is_available():
        yield from map(checked_line, [row, ragged_row(row)] if row.title == PAGED else [row])
        return
    if not installed(row.impls):
        yield f"| {row.title} | 0 | | | | | needs cuTile |"
        return
    runs = best_runs(row)
    yield line(row.title, runs, [run.speedup.value for run in runs], row.mean, row.least)
    if row.baseline == compiled(row.problem):
        shares = [run.limit.share for run in runs]
        yield line(f"{row.problem} over a copy", runs, shares, 0.95, 0.95)
    if row.title == PAGED:
        yield ragged_line(ragged_row(row), runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--seed", type=int, default=0, help="of the drawn shapes (0)")
    parser.add_argument("--most", type=int, metavar="N", help="only a drawn row's first N shapes")
    options, has_gpu = parser.parse_args(), torch.cuda.is_available()
    print("| | Cases | Geometric mean | Range | Lowest at | Target | |\n" + "|---" * 7 + "|")
    for row in [*(TABLE if has_gpu else []), *drawn_rows(options.seed, options.most)]:
        if not options.words or any(word in row.title for word in options.words):
            for each in lines(row):
                print(each, flush=True)
    device = torch.cuda.get_device_name() if has_gpu else "No GPU"
    print(f"\n{device}, torch {torch.__version__}, seed {options.seed}")


if __name__ == "__main__":
    main()
