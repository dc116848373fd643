"""How long `kernellab diff` takes on cubins of 50,000 instructions, over nvdisasm's time for one.

    python benchmarks/diff_speed.py

Both are timed as whole processes, in turns. It exits with 1 if a ratio reaches 5.
"""

import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cuda.bindings import nvrtc

from kernellab._codegen.code import read_cubin
from kernellab._toolchains.nvdisasm import find_nvdisasms

INSTRUCTIONS, REPEATS, LIMIT = 50_000, 3, 5
STATEMENTS = [
    "v{0} = v{1} * v{2} + v{0};",
    "v{0} += x[{3}];",
    "v{0} = fmaxf(v{0}, v{1} * {3}.5f);",
    "y[{3}] = v{0};",
    "v{0} += __shfl_xor_sync(~0, v{1}, 1);",
]


def statements(seed):
    chance = random.Random(seed)
    return [
        chance.choice(STATEMENTS).format(*chance.sample(range(16), 3), chance.randrange(4096))
        for _ in range(INSTRUCTIONS * 2 // 3)
    ]


def build(body, path):
    # Short loops, since ptxas needs minutes for one block of this length.
    loops = [
        "#pragma unroll 1\nfor (int i = 0; i < n; ++i) {\n" + "\n".join(body[at : at + 200]) + "}"
        for at in range(0, len(body), 200)
    ]
    lines = [
        'extern "C" __global__ void long_one(volatile float* x, volatile float* y, int n) {',
        *(f"float v{i} = x[threadIdx.x + {i}];" for i in range(16)),
        *loops,
        "}",
    ]
    _, program = nvrtc.nvrtcCreateProgram("\n".join(lines).encode(), b"long.cu", 0, [], [])
    assert not nvrtc.nvrtcCompileProgram(program, 2, [b"-arch=sm_90", b"-lineinfo"])[0]
    nvrtc.nvrtcGetCUBIN(program, cubin := b" " * nvrtc.nvrtcGetCUBINSize(program)[1])
    path.write_bytes(cubin)
    return path


def seconds(*command):
    start = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def main(folder):
    body, other = statements(0), statements(1)
    edited = [other[at] if at % 100 == 0 else line for at, line in enumerate(body)]
    first = build(body, folder / "first.cubin")
    others = {
        "itself": first,
        "1% edited": build(edited, folder / "edited.cubin"),
        "unrelated": build(other, folder / "other.cubin"),
    }
    [code] = read_cubin(first.read_bytes(), first.name)
    print(f"{len(code.instructions):,} instructions")
    worst = 0
    for name, second in others.items():
        peer = [find_nvdisasms()[0], "--print-code", first]
        ours = [sys.executable, "-m", "kernellab", "diff", first, second]
        pairs = [(seconds(*ours), seconds(*peer)) for _ in range(REPEATS)]
        ratio = statistics.median(a / b for a, b in pairs)
        print(f"against {name}: {ratio:.1f}× nvdisasm's {min(b for _, b in pairs):.2f} s")
        worst = max(worst, ratio)
    return worst >= LIMIT


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
