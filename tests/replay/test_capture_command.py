"""The command, as far as it goes without a launch."""

import sys

import pytest

from kernellab._model.capture import Tally
from kernellab._report.captures import listing


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--out", "new"], "Name the program"),
        (["--", "true"], "either --out"),
        (["--list", "--out", "new", "--", "true"], "either --out"),
        (["--list", "--skip", "3", "--", "true"], "are for saving"),
        (["--out", "full", "--", "true"], "not empty"),
        (["--out", "full/file", "--", "true"], "in the way"),
        (["--out", "", "--", "true"], "empty name"),
        (["--out", "new", "--kernel", "*gemm", "--", "true"], "regular expression"),
        (["--out", "new", "--count", "0", "--", "true"], "count must be"),
        (["--out", "new", "--skip", "-1", "--", "true"], "skip must be"),
        (["--out", "new", "--", "./absent"], "Cannot run ./absent"),
    ],
)
def test_bad_calls_are_refused(write, cli, arguments, said):
    write("full/file", "")
    done = cli("capture", *arguments)
    assert (done.returncode, said in done.stderr) == (2, True)


def test_the_program_runs_as_it_would_alone(write, cli, monkeypatch, tmp_path):
    write("site/sitecustomize.py", "IS_THE_USERS = True")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=":")
    write(
        "train.py",
        """
        import sitecustomize, sys
        assert sitecustomize.IS_THE_USERS and "torch" not in sys.modules
        assert sys.argv[1:] == ["--out", "its own", "--count", "x"]
        """,
    )
    program = [sys.executable, "train.py", "--out", "its own", "--count", "x"]
    done = cli("capture", "--out", "bundles", "--", *program)
    assert (done.returncode, done.stderr) == (3, "")
    assert "CUPTI refuses" in done.stdout or "no kernel was launched" in done.stdout


def test_a_program_that_fails_or_cannot_be_watched_is_said(write, cli):
    done = cli("capture", "--list", "--", "sh", "-c", "exit 7")
    assert (done.returncode, "status 7" in done.stderr) == (1, True)
    assert "must be in Python" in done.stdout


def test_the_list_begins_with_the_costliest():
    tally = Tally(
        launches={"add": 1200, "gemm\x1b": 2}, time_ns={"add": 10**6, "gemm\x1b": 3 * 10**6}
    )
    assert [line.split() for line in listing(tally)[1:]] == [
        ["2", "3,000", "µs", "75%", "1,500", "µs", "gemm\\x1b"],
        ["1,200", "1,000", "µs", "25%", "0.833", "µs", "add"],
    ]


def test_a_wrong_call_off_the_gpu_is_said_not_to_be_saved(write, cli):
    write("mine.py", "def add(a, b): return a - b")
    options = ["--case", "n=8", "--device", "cpu", "--save-failed", "failed"]
    done = cli("check", "add", "mine.py:add", *options)
    assert (done.returncode, "was not saved" in done.stdout) == (1, True)
