"""Every table fits 100 columns, loses nothing, and words a time and a verdict alike."""

import io
import random
import re
from collections import Counter
from pathlib import Path

import pytest
from msgspec.structs import replace
from rich.cells import cell_len
from rich.console import Console

import kernellab as kl
from kernellab._codegen.counters import Counters, Excess, Stall
from kernellab._formats.suites.batch_report import render_batch
from kernellab._model.binary import Resources
from kernellab._model.run import Build, config_text
from kernellab._report.counters import describe_launches
from kernellab._report.tables import table_of
from kernellab._report.terminal import as_text

ROOT = Path(__file__).parents[2]
CONFIG = {f"BLOCK_SIZE_{axis}": 128 for axis in "MNK"} | {"GROUP_SIZE_M": 8, "num_warps": 8}
CASE = {"batch": 16, "heads": 32, "kv_heads": 8, "queries": 16384, "keys": 16384, "causal": True}
NAME = "kernels/attention/flash_forward.py:attention@HEAD~1"
VERDICT = "right, but: nan, strides, batch_invariant"


@pytest.fixture
def runs(timed):
    """With every column that a GPU gives."""
    failing = dict.fromkeys(("nan", "strides", "batch_invariant"), "fails")
    both = {"case": CASE, "dtype": "bf16", "wall_us": 1234.5, "named": True, "n": 4096}
    return [
        timed(NAME, 1.25, config=CONFIG, best=True, properties=failing, joules=0.7, **both),
        timed("short", 0.995, within=0.1, suite_verdict="wrong", **both),
        timed("base", **both),
    ]


def widest(text):
    return max(map(cell_len, text.splitlines()))


def test_each_commands_table_fits_and_says_the_same(runs):
    resources = Resources(255, 1024, 232448, 0.125)
    binary = kl.Binary(
        name="flash_attention_forward_kernel", language="triton", target="sm_90", config=CONFIG,
        resources=resources,
    )  # fmt: skip
    compiled = [Build(replace(run, verdict="compiled", properties={}), [binary]) for run in runs]
    alone = [replace(run, speedup=None, baseline=None) for run in runs]
    time, speedup = "3,277 µs", "1.250× [1.249, 1.251] faster"
    tables = {
        str(kl.Result(runs)): [VERDICT, time, speedup, config_text(CONFIG), "700.0 mJ", "wrong"],
        as_text(render_batch(runs, 0)): [VERDICT, speedup],
        str(kl.compare(kl.Result(runs), kl.Result(alone))): [VERDICT, time, "no common baseline"],
        str(kl.Compilation._of(compiled, {})): [binary.name, "232,448 B", config_text(CONFIG)],
    }
    for text, wanted in tables.items():
        assert widest(text) <= 100, text
        said = " ".join(text.split())
        assert [each for each in (NAME, *wanted) if each not in said] == [], text


def test_a_profile_fits():
    source = f"{NAME}:120  " + "accumulator = tl.dot(a, b, accumulator); " * 3
    stall = Stall("warpgroup_arrive", "waiting for the other warps of a wgmma", 0.4, source)
    units = {"the tensor cores": 0.4, "shared memory": 0.3, "L2": 0.2}
    launch = Counters(
        "k" * 60, 3276.8, "latency", units, 0.1, 0.5, [stall], Excess(2, source), None
    )
    (text,) = describe_launches([launch])
    assert widest(text) <= 100
    assert "3,277 µs" in text


@pytest.mark.parametrize("wraps", [False, True])
def test_any_table_fits_any_usual_terminal_and_keeps_every_sign(wraps):
    rng = random.Random(0)
    longest = {"case": 130, "impl": 130, "verdict": 60, "suite says": 5, "time": 9, "±": 6}
    longest |= {"wall": 9, "energy": 9, "speed-up": 31, "config": 200}

    def cell(most):
        length = rng.choice([0, rng.randint(1, most), rng.randint(1, min(most, 9))])
        return "".join(rng.choices("XYZ012[] " if most < 100 else "XYZ012[]漢 ", k=length)).strip()

    for width in [80, 100, 140] * 20:
        headers = list(longest)[:3] if wraps else [n for n in longest if rng.random() < 0.8]
        rows = [[cell(longest[name]) for name in headers] for _ in range(3)]
        Console(file=(file := io.StringIO()), width=width).print(
            table_of(headers, rows, wraps=wraps)
        )
        shown, given = file.getvalue(), " ".join(text for row in rows for text in row)
        assert not Counter(given.replace(" ", "")) - Counter(shown)
        if not wraps:  # Rich would fold a line that is too long, in the middle of a figure.
            figures = (row[at] for row in rows for at, n in enumerate(headers) if longest[n] < 40)
            assert all(figure in shown for figure in figures), shown
        assert (
            width != 100 or as_text(table_of(headers, rows, wraps=wraps)).split() == shown.split()
        )


def test_a_table_that_fits_has_one_line_for_each_row(timed):
    lines = str(kl.Result([timed("mine", 2), timed("base")])).splitlines()
    assert re.fullmatch(r"n=64 +mine +right +32.00 µs .* 2.000× .* faster", lines[3])


def test_the_manuals_tables_fit():
    text = "".join(page.read_text() for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
    tables = re.findall(r"^.*\n─+\n(?:[^`\n].*\n)+", text, re.M)
    assert len(tables) >= 3
    assert widest("".join(tables)) <= 100
