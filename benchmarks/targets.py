"""Every bundled kernel, compiled for every target: the bytes that it spills where it is offered.

python benchmarks/targets.py [PROBLEM ...]

It needs no GPU. It exits with 1 if a kernel is offered where it does not compile, misses an
expectation, does not fit or spills more than 512 bytes. "-" is a target that it is not offered on.
"""

import sys

import kernellab as kl
from kernellab._model.binary import TARGETS

# With and without the suffix "a", the code is the same.
EVERY_TARGET = [name for name in TARGETS if not name.endswith("a")]
MOST_SPILL_BYTES = 512
# gemm_nt and batched_gemm have gemm's kernels.
KERNELS = [
    ("add", "f32", "triton cutile cuda"),
    ("gemm", "f16", "triton cutile cuda"),
    ("gemm", "f32", "triton cutile"),
    ("gemv", "f32", "triton cuda"),
    ("softmax", "f16", "triton cutile cuda"),
    ("rms_norm", "f16", "triton cuda"),
    ("attention", "f16", "triton cuda"),
    ("paged_attention", "bf16", "triton cuda"),
    ("scaled_gemm", "f8e4m3", "triton cuda"),
    ("grouped_gemm", "bf16", "triton cuda"),
]


def cell(result: kl.Compilation, target: str) -> str:
    """It ends in "!" where the kernel is unsound."""
    runs = [run for run in result.runs if run.device == target]
    used = [binary.resources for binary in result.binaries if binary.target == target]
    if all(run.cause == "requires" for run in runs):
        return "-"
    if any(run.verdict != "compiled" for run in runs):
        return "fails!"
    if any(outcome.state == "missed" for run in runs for outcome in run.expectations):
        return "missed!"
    if not all(resources.occupancy for resources in used):
        return "large!"
    spill_bytes = max(resources.spill_bytes for resources in used)
    return f"{spill_bytes}{'!' * (spill_bytes > MOST_SPILL_BYTES)}"


def main(problems: list[str]) -> int:
    print(" " * 29, *(f"{target:>7}" for target in EVERY_TARGET))
    is_unsound = False
    for problem, dtype, impls in KERNELS:
        for impl in impls.split() if problem in problems or not problems else ():
            result = kl.compile(problem, impl, dtype=dtype, target=EVERY_TARGET)
            cells = [cell(result, target) for target in EVERY_TARGET]
            print(
                f"{problem:<15} {dtype:<6} {impl:<6}", *(f"{each:>7}" for each in cells), flush=True
            )
            is_unsound |= any(each.endswith("!") for each in cells)
    return int(is_unsound)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
