import csv
import json
import shlex
from pathlib import Path

import pytest

MINE = """
    import torch, kernellab as kl

    double = kl.Problem(lambda x: 2 * x, "x:T[n] -> T[n]", flops="n")
    def fast(x): return x + x
    def broken(x): return torch.cat([x[:-1] * 2, x[-1:]])
    elsewhere = kl.Impl(fast, requires="sm > 1000")
    number = 3
"""


@pytest.fixture(autouse=True)
def mine(write):
    write("mine.py", MINE)


def test_bench_prints_a_table_and_writes_both_files(cli):
    options = ["--case", "n=10,20", "--rounds", 3, "--json", "out/r.json", "--csv", "r.csv"]
    done = cli("bench", "mine.py:double", *options, "mine.py:fast")
    assert done.returncode == 0
    assert all(word in done.stdout for word in ("mine.py:fast", "GB/s", "× [", "baseline"))
    stored = json.loads(Path("out/r.json").read_text())
    run = stored["runs"][0]
    assert (stored["schema"], len(stored["runs"]), len(run["samples_us"])) == (1, 4, 3)
    assert (run["problem"], run["case"], run["dtype"]) == ("double", {"n": 10}, "f32")
    assert set(run["speedup"]) == set(run["time_us"]) == {"value", "low", "high"}
    assert "torch" in stored["environment"]
    row = next(csv.DictReader(Path("r.csv").read_text().splitlines()))
    assert (row["n"], float(row["time_us"])) == ("10", run["time_us"]["value"])


def test_a_wrong_kernel_gives_1_and_a_command_that_reproduces_it(cli):
    first = cli("check", "mine.py", "mine.py:broken", "--seed", 5, "--dtype", "bf16")
    message, again = first.stdout.split("\nwrong  ")[1].split("  Again: ")
    second = cli(*shlex.split(again.splitlines()[0])[1:])
    assert (first.returncode, second.returncode) == (1, 1)
    assert message in second.stdout


def test_a_named_implementation_that_ran_nothing_gives_3(cli):
    done = cli("check", "mine.py:double", "mine.py:fast", "mine.py:elsewhere", "--case", "n=4")
    assert done.returncode == 3
    assert "It requires sm > 1000" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("bnch gemm", "Did you mean 'bench'?"),
        ("bench gem", "Did you mean 'gemm'?"),
        ("bench gemm trition", "Did you mean 'triton'?"),
        ("bench gemm --cases n=1", "Did you mean '--case'?"),
        ("bench gemm --case 'm=n=kk=8'", "no 'kk'. Did you mean 'k'?"),
        ("bench gemm --case m=8", "'k' has no value"),
        ("bench add --case n=-1", "a whole number"),
        ("bench add --dtype f17", "Unknown type 'f17'"),
        ("bench add --device gpu", "There is no device 'gpu'"),
        ("bench add --device cuda:99", "GPU"),
        ("bench add --precision fine", "a share such as 2%"),
        ("bench add --timeout 0", "above 0"),
        ("profile add triton --cache rotating", "of one call"),
        ("bench add --json mine.py/r.json", "Cannot write"),
        ("bench add mien.py:fast", "Did you mean 'mine.py'?"),
        ("bench add mine.py:fats", "Did you mean 'fast'?"),
        ("bench add mine.py:number", "not a function"),
        ("bench mine.py:fast", "not a Problem"),
        ("bench mine.py:double mine.py:fast", 'Add --case "n=1024"'),
        ("check mine.py:double", "has no implementations"),
        ("compare a.json b.json", "Cannot read a.json"),
    ],
)
def test_a_bad_call_gives_one_message_and_2(cli, arguments, words):
    done = cli(*shlex.split(arguments))
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert words in done.stderr


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def f(:", "bad.py:1"),
        ("\nimport no_such_module", "bad.py:2: import no_such_module"),
        ("import sys; sys.exit(0)", "sys.exit(0)"),
        ("import os; os.abort()", "SIGABRT (Aborted) while importing bad.py"),
        ("import kernellab as kl\nkl.Problem(abs, 'x:f3[n] -> f32[n]')", "bad.py:2: Bad signature"),
        ("import kernellab as kl\nkl.check('add', 'bad.py:f')", "__main__"),
    ],
)
def test_a_file_that_fails_to_import_gives_2(cli, write, source, words):
    write("bad.py", source)
    done = cli("check", "add", "bad.py:f")
    assert done.returncode == 2
    assert words in done.stderr
    assert "Traceback" not in done.stderr


def test_a_python_file_in_utf16_is_told_its_encoding(cli, write):
    write("wide.py", "").write_text("def add(a, b): return a + b", encoding="utf-16")
    done = cli("check", "add", "wide.py:add")
    assert (done.returncode, "Save it as UTF-8" in done.stderr) == (2, True)


def test_files_with_a_bom_in_a_package_and_with_a_librarys_name_import(cli, write):
    write("pack/__init__.py", "")
    write("pack/inner.py", "def add(a, b): return a + b")
    Path("pack/k.py").write_bytes(b"\xef\xbb\xbffrom .inner import add\r\n")
    write("triton.py", "def add(a, b): return b + a")
    assert cli("check", "add", "pack/k.py:add", "triton.py:add", "--case", "n=5").returncode == 0


def test_help_and_import_load_nothing_heavy(python):
    done = python("-X", "importtime", "-m", "kernellab", "bench", "--help")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "example:" in done.stdout
    assert "argparse" in imported
    assert not imported & {"torch", "numpy", "rich"}


@pytest.mark.parametrize(("loaded", "is_collected"), [("triton", True), ("other", False)])
def test_tritons_objects_are_collected_at_exit(python, loaded, is_collected):
    script = f"""
import atexit, gc, sys
from kernellab._cli.main import main
before = gc.get_freeze_count()
atexit.register(lambda: print(gc.get_freeze_count() <= before))
sys.modules["{loaded}"] = sys
main()
"""
    assert python("-c", script, "--version").stdout.split()[-1] == str(is_collected)


def test_doctor_lists_what_works(cli):
    done = cli("doctor")
    assert done.returncode == 0
    assert [line.split()[1] for line in done.stdout.splitlines() if "Triton" in line] == ["works"]


def test_a_result_replaces_neither_a_source_nor_another_result(cli, write):
    source = write("kernel.py", "def add(a, b): return a + b")
    call = ["check", "add", "kernel.py:add", "--case", "n=4"]
    assert "is no result that kernellab wrote" in cli(*call, "--json", "kernel.py").stderr
    assert source.read_text().startswith("def add")
    assert "two outputs" in cli(*call, "--json", "out", "--csv", "./out").stderr


def test_a_case_without_its_quotes_is_explained(cli):
    assert "needs quotes" in cli("check", "gemm", "--case", "m=4", "n=3").stderr


def test_an_ascii_locale_gets_plain_signs(python, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    done = python("-m", "kernellab", "bench", "add", "torch", "--case", "n=8", "--rounds", 2)
    assert (" us" in done.stdout, "-----" in done.stdout, "?" in done.stdout) == (True, True, False)
