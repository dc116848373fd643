"""What the lab costs before it does any work: `--help`, and replacing a worker that crashed.

python benchmarks/startup.py
"""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import kernellab as kl


def seconds(*arguments):
    walls = []
    for _ in range(3):
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        walls.append(time.perf_counter() - start)
    return statistics.median(walls)


def seconds_after_a_crash():
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "calls"

        def crashes(a, b):
            with log.open("a") as file:
                print(time.monotonic(), file=file)
            os.abort()

        result = kl.check("add", [crashes] * 6, cases={"n": 1024})
        calls = [float(line) for line in log.read_text().split()]
    gaps = (after - before for before, after in itertools.pairwise(calls))
    return result.runs[0].device, statistics.median(gaps)


def main():
    torch_s, help_s = seconds("-c", "import torch"), seconds("-m", "kernellab", "--help")
    print(f"--help: {help_s:.3f} s, {help_s / torch_s:.3f} of importing torch ({torch_s:.2f} s)")
    device, gap_s = seconds_after_a_crash()
    print(
        f"{device}: from a crash to the next kernel's first call: {gap_s:.2f} s, "
        f"{gap_s / torch_s:.2f} of importing torch"
    )


if __name__ == "__main__":
    main()
