"""An output replaces only an empty file, or one of its own kind that the lab wrote."""

import errno
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import kernellab as kl
from kernellab._model.run import Build
from kernellab._results.build_folder import write_folder

QUICK = ("add", "torch", "--case", "n=8,16", "--rounds", 2, "--device", "cpu")
KERNEL = "def f(a, b): return a + b\n"


@pytest.mark.parametrize("flag", ["--json", "--csv", "--html"])
@pytest.mark.parametrize("text", ['{"name": "a solution"}', "problem,notes\n", "<!doctype html>"])
def test_a_file_of_the_users_stays(cli, write, flag, text):
    path = write("mine.txt", text)
    done = cli("bench", *QUICK, flag, path)
    assert (done.returncode, path.read_text()) == (2, text)
    assert "mine.txt exists" in done.stderr


def test_each_kind_replaces_its_own_and_no_other(cli, write):
    write("r.json", "")
    files = ("--json", "r.json", "--csv", "r.csv", "--html", "r.html")
    for _ in range(2):
        assert cli("bench", *QUICK, *files).returncode == 0
        assert cli("report", "r.json", "--out", ".").returncode == 0
        Path("r.json").write_text(json.dumps(json.loads(Path("r.json").read_text()), indent=2))
    assert cli("bench", *QUICK, "--csv", "r.json").returncode == 2
    with pytest.raises(kl.UsageError):
        kl.load("r.json").save(write("notes.md", "# Mine"))


def test_a_script_does_not_replace_the_kernel(cli, write):
    path = write("k.py", KERNEL)
    assert cli("export", "nvbench", "add", "k.py:f", "--out", "k.py").returncode == 2
    assert path.read_text() == KERNEL


@pytest.mark.parametrize("name", ["report.md", "report.html", "plot"])
def test_a_report_writes_nothing_beside_a_file_in_its_way(cli, write, name):
    write("k.py", KERNEL)
    cli("bench", *QUICK, "--json", "r.json")
    if name == "plot":
        name = Path(cli("report", "r.json", "--out", "first").stdout.split()[-1]).name
    path = write(f"out/{name}", "**Mine**")
    assert cli("report", "r.json", "--out", "out").returncode == 2
    assert (os.listdir("out"), path.read_text()) == ([name], "**Mine**")


def test_a_file_in_the_journals_place_stays(cli, write):
    path = write("r.json.journal", "Dear diary")
    assert cli("bench", *QUICK, "--json", "r.json").returncode == 2
    assert path.read_text() == "Dear diary"


def build_of(impl, text=b"code"):
    run = kl.Run(problem="p", case={}, impl=impl, verdict="compiled", device="sm_90")
    return Build(run, [kl.Binary(name="k", language="cuda", target="sm_90", stages={"ptx": text})])


def test_compiling_at_once_keeps_every_entry(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: write_folder(tmp_path, [build_of(f"i{n}")], {}), range(32)))
    assert len(json.loads((tmp_path / "manifest.json").read_text())["builds"]) == 32


def test_compiling_passes_over_files_of_the_users(write, tmp_path):
    foreign = write("out/a/p_sm90.ptx", "mine")
    write_folder("out", [build_of("a"), build_of("b")], {})
    edited = write("out/b/p_sm90.ptx", "with my notes")
    write_folder("out", [build_of("a", b"new"), build_of("b", b"new")], {})
    assert (foreign.read_text(), edited.read_text()) == ("mine", "with my notes")
    assert [path.read_text() for path in tmp_path.glob("out/*/p_sm90.2.ptx")] == ["new", "new"]


@pytest.mark.parametrize("case", ["n=2**70", "n=2**62", f"n={2**64}"])
def test_an_impossible_size_is_a_bad_call(cli, case):
    assert cli("check", "add", "torch", "--case", case).returncode == 2


def test_a_full_disk_under_the_output_is_said():
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-u", "-m", "kernellab", "completion", "bash"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert done.stderr.startswith("kernellab: Cannot write the output")


def test_a_full_disk_under_a_cache_is_not_the_kernels_fault():
    def add(a, b):
        raise RuntimeError("compiling failed") from OSError(errno.ENOSPC, "No space left", "k.ptx")

    with pytest.raises(kl.UsageError, match=r"Cannot write k\.ptx: No space left"):
        kl.check("add", add, cases="n=8")


def test_a_full_disk_under_a_temporary_file_is_said(write, python):
    write("add.cu", 'extern "C" __global__ void add(float *a, float *b, float *c) { *c = *a; }')
    limited = "import resource, runpy; resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)); "
    flags = ("--grid", 1, "--block", 32, "--case", "n=8")
    write("big.cu", Path("add.cu").read_text() + "\n__device__ int table[9999] = {1};")
    done = python(
        "-c", limited + "runpy.run_module('kernellab')", "compile", "add", "big.cu", *flags
    )
    assert (done.returncode, "Traceback" in done.stderr) == (2, False), done.stdout
