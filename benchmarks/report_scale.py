"""Whether a result is written, loaded, printed and reported in linear time and memory.

python benchmarks/report_scale.py

The results are made up, in three shapes. Each step runs in a process of its own, after a small
result has loaded its libraries. Time is the processor's; memory is the growth of the peak RSS.
"""

import multiprocessing
import random
import tempfile
import time
from pathlib import Path

import kernellab as kl
from kernellab._model.run import ErrorMap, Limit

COUNTS = (1_000, 10_000)
ROUNDS = 40
# From a run's number to its problem, size and implementation. Implementation 0 is the baseline.
SHAPES = {
    "many sizes": lambda at, count: (0, at // 5, at % 5),
    "many kernels": lambda at, count: (0, at // (count // 10), at % (count // 10)),
    "many problems": lambda at, count: (at // 4, at // 2 % 2, at % 2),
}
STEPS = {
    "write": lambda result, folder: result.save(folder / "again.json"),
    "load": lambda result, folder: kl.load(folder / "result.json"),
    "print": lambda result, folder: str(result),
    "page": lambda result, folder: result.save(folder / "page.html"),
    "report": lambda result, folder: result.report(folder / "report"),
}


def made_up(shape, count):
    chance, runs = random.Random(0), []
    for at in range(count):
        problem, size, impl = SHAPES[shape](at, count)
        n = 64 * (size + 1)
        run = {"problem": f"p{problem}", "case": {"n": n}, "impl": f"k{impl}", "device": "a GPU"}
        if impl and at % 97 == 1:
            where = ErrorMap("output", [n, n], (n // 32, n // 32), ["09" * 16] * 32)
            runs.append(kl.Run(**run, verdict="wrong", reason="It is off.", error_map=where))
            continue
        speedup = chance.uniform(0.5, 1.5) if impl else 1
        time_us = (5 + n) / speedup
        run |= {
            "samples_us": [chance.gauss(time_us, time_us / 50) for _ in range(ROUNDS)],
            "time_us": kl.Interval(time_us, 0.99 * time_us, 1.01 * time_us),
            "speedup": kl.Interval(speedup, 0.99 * speedup, 1.01 * speedup),
            "reading": ("faster" if speedup > 1 else "slower") if impl else None,
            "limit": Limit("compute", 0.5, 3000, 700),
        }
        method = {"timer": "cupti", "cache": "cold", "baseline": "k0"}
        runs.append(kl.Run(**run, **method, verdict="right", flops=4e8 * n, bytes=10**6 * n))
    return kl.Result(runs)


def memory_mib(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def measure(shape, count, step, folder):
    small, warm = made_up("many sizes", 10), folder / "warm"
    small.save(warm / "result.json")
    STEPS[step](small, warm)
    result = None if step == "load" else made_up(shape, count)
    Path("/proc/self/clear_refs").write_text("5")  # Starts this process's peak afresh.
    before, start = memory_mib("VmRSS"), time.process_time()
    STEPS[step](result, folder)
    return time.process_time() - start, memory_mib("VmHWM") - before


def main():
    print("| Shape | Step | Seconds | Ratio | MiB |\n|---|---|---|---|---|")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for shape in SHAPES:
            with tempfile.TemporaryDirectory() as name:
                folders = {count: Path(name) / str(count) for count in COUNTS}
                for count, folder in folders.items():
                    made_up(shape, count).save(folder / "result.json")
                for step in STEPS:
                    few, many = (pool.apply(measure, (shape, n, step, folders[n])) for n in COUNTS)
                    print(
                        f"| {shape} | {step} | {few[0]:.3f}, {many[0]:.3f} "
                        f"| {many[0] / few[0]:.1f} | {few[1]:.0f}, {many[1]:.0f} |",
                        flush=True,
                    )
                sizes = [(folder / "page.html").stat().st_size >> 10 for folder in folders.values()]
                print(f"| {shape} | the page's size | | | {sizes[0]} KiB, {sizes[1]} KiB |")


if __name__ == "__main__":
    main()
