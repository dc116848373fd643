"""What it costs to hand a job to a GPU, and whether that grows with the number of jobs.

The jobs hold a kernel that declines every case, so all that is timed is planning, sending, the
reply and the journal. ssh and Ray run on loopback, as in the tests: a network adds two round trips.

python benchmarks/dispatch.py
"""

import contextlib
import importlib.util
import io
import os
import runpy
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

import kernellab as kl
from kernellab._remote import hosts
from kernellab._session.journal import Journal

SERVERS = runpy.run_path(str(Path(__file__).parents[1] / "tests/remote/servers.py"))
KERNELS = """
import torch, kernellab as kl
declines = kl.Impl(torch.add, requires="n < 0")
"""
COUNTS = (100, 1000)
REPEATS = 5


def each_ms(count, impl="k.py:declines", **options):
    start = time.perf_counter()
    result = kl.check("add", impl, cases=f"n=1:{count}", **{"device": "cpu", **options})
    assert len(result.runs) == count
    return (time.perf_counter() - start) * 1e3 / count


def resumed_ms(count):
    """From a journal that holds every case."""
    with mock.patch.object(Journal, "remove"):
        each_ms(count, json="left.json")
    with contextlib.redirect_stderr(io.StringIO()):
        return each_ms(count, json="left.json", resume=True)


def row(name, measure, check_ms):
    with SERVERS["one_connection"]():
        start_s = measure(8) * 8 / 1e3
        rounds = [[measure(count) for count in COUNTS] for _ in range(REPEATS)]
    few, many = map(statistics.median, zip(*rounds, strict=True))
    cells = f"{few:.2f} | {many:.2f} | {many / few:.2f} | {many / check_ms:.3f} | {start_s:.1f}"
    print(f"| {name} | {cells} |", flush=True)


def main():
    Path("k.py").write_text(KERNELS)
    each_ms(1, "torch")
    check_ms = each_ms(100, "torch")
    print(f"The smallest real job, a check of torch.add here: {check_ms:.1f} ms\n")
    print("| Way | ms a job, of 100 | of 1,000 | 1,000 over 100 | Over a real job | Start, s |")
    print("|---|---|---|---|---|---|")
    row("Here", each_ms, check_ms)
    row("Here, `--json`", lambda count: each_ms(count, json="out.json"), check_ms)
    row("`--resume`, all finished", resumed_ms, check_ms)
    with mock.patch.object(hosts, "local_devices", return_value=["cpu:0", "cpu:1"]):
        row("`--device all`, two workers", lambda count: each_ms(count, device="all"), check_ms)
    if SERVERS["SSHD"]:
        (folder := Path("sshd").absolute()).mkdir()
        sshd = SERVERS["Sshd"](folder)
        try:
            with mock.patch.dict(os.environ, PATH=f"{sshd.bin}:{os.environ['PATH']}"):
                row("`--on ssh://`", lambda count: each_ms(count, on="ssh://far"), check_ms)
        finally:
            sshd.stop()
    if importlib.util.find_spec("ray"):
        with (
            SERVERS["ray_variables"]() as variables,
            SERVERS["ray_cluster"](variables) as (address, _),
            mock.patch.dict(os.environ, variables),
        ):
            on = f"ray://{address}"
            row("`--on ray://`, two nodes", lambda count: each_ms(count, on=on), check_ms)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
