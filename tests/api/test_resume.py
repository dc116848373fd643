import contextlib
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import kernellab as kl
from kernellab._session.journal import Journal
from kernellab._workers.executor import LocalExecutor

KERNELS = """
    import importlib, os, pathlib, signal, time, traceback
    import helper

    late = importlib.import_module("la" + "te")

    def add(a, b):
        callers = {frame.f_globals["__name__"] for frame, _ in traceback.walk_stack(None)}
        if callers & {"kernellab._check.sequences", "kernellab._check.properties"}:
            return a + b  # These call it at other sizes than the case's.
        with open(os.environ["CALLS"], "a") as calls:
            print(len(a), file=calls)
        if len(a) == 3 and os.path.exists("stall"):
            os.remove("stall")
            if lab := os.environ.get("INTERRUPT"):
                os.kill(int(lab), signal.SIGINT)
            time.sleep(300)
        return (a + b) * helper.SCALE * late.SCALE
"""
CALL = ["check", "add", "k.py:add", "--case", "n=1:4", "--device", "cpu", "--json", "out.json"]


@pytest.fixture
def called(write, tmp_path, monkeypatch):
    """Gives the sizes that the kernel was called with since it was last asked."""
    write("k.py", KERNELS)
    write("helper.py", "SCALE = 1")
    write("late.py", "SCALE = 1")
    calls = write("calls", "")
    write("stall", "")
    monkeypatch.setenv("CALLS", str(calls))
    monkeypatch.setenv("INTERRUPT", str(os.getpid()))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def called():
        sizes = sorted(set(map(int, calls.read_text().split())))
        calls.write_text("")
        return sizes

    return called


@pytest.fixture
def interrupted(called, cli):
    assert cli(*CALL).returncode == 130
    assert called() == [1, 2, 3]


def sizes_in(path):
    return [run.case["n"] for run in kl.load(path).runs]


def test_a_killed_run_loses_no_finished_case(called, cli, python, monkeypatch):
    monkeypatch.delenv("INTERRUPT")
    with subprocess.Popen([sys.executable, "-m", "kernellab", *CALL]) as lab:
        while os.path.exists("stall") and lab.poll() is None:
            time.sleep(0.05)
        busy = cli(*CALL, "--resume")
        lab.kill()
    assert busy.returncode == 2
    assert "Another kernellab is writing" in busy.stderr
    assert called() == [1, 2, 3]
    assert not os.path.exists("out.json")
    with open("out.json.journal", "ab") as journal:
        journal.write(b'{"type":"case","schema":1,"key":"cut sho')

    # In a new process too, since other tests put more packages on this one's path.
    resumed = python("-m", "kernellab", *CALL, "--resume")
    assert (resumed.returncode, called()) == (0, [3, 4])
    assert "Resumed, with 2 finished cases" in resumed.stderr
    assert sizes_in("out.json") == [1, 2, 3, 4]
    assert not os.path.exists("out.json.journal")
    assert "journal" not in json.loads(Path("out.json").read_text())


@pytest.mark.usefixtures("interrupted")
def test_the_file_that_ctrl_c_left_is_enough(called, cli):
    assert sizes_in("out.json") == [1, 2]
    assert not os.path.exists("out.json.journal")
    # As an editor on Windows would save it.
    pretty = json.dumps(json.loads(Path("out.json").read_text()), indent=2)
    Path("out.json").write_text(pretty, encoding="utf-8-sig", newline="\r\n")
    assert cli(*CALL, "--case", "n=9", "--resume").returncode == 0
    assert called() == [3, 4, 9]
    assert sizes_in("out.json") == [1, 2, 3, 4, 9]


@pytest.mark.usefixtures("interrupted")
@pytest.mark.parametrize(
    ("name", "sizes"),
    [("INTERRUPT", [1, 2, 3, 4]), ("DISABLE_MMA_V3", [1, 2, 3, 4]), ("UNRELATED", [3, 4])],
)
def test_a_variable_counts_if_the_code_or_a_compiler_reads_it(
    name, sizes, called, cli, monkeypatch
):
    monkeypatch.setenv(name, "")
    assert (cli(*CALL, "--resume").returncode, called()) == (0, sizes)


@pytest.mark.usefixtures("interrupted")
@pytest.mark.parametrize("module", ["helper.py", "late.py"])
def test_a_changed_module_is_not_resumed(module, called, cli, write):
    write(module, "SCALE = 2.0")
    assert cli(*CALL, "--resume").returncode == 1
    assert [run.verdict for run in kl.load("out.json").runs] == ["wrong"] * 4


@pytest.mark.usefixtures("interrupted")
@pytest.mark.parametrize("flags", [["--resume", "--seed", "1"], []])
def test_other_options_or_no_flag_run_it_all(flags, called, cli):
    assert cli(*CALL, *flags).returncode == 0
    assert called() == [1, 2, 3, 4]


def test_a_finished_kernel_of_a_project_needs_no_worker(called, cli, write, monkeypatch):
    write(
        "problems.py",
        """
        import torch, kernellab as kl
        from k import add

        SIGNATURE = "a:f32[n] b:f32[n] -> f32[n]"
        first = kl.Problem(torch.add, SIGNATURE, impls={"mine": add})
        second = kl.Problem(torch.add, SIGNATURE, impls={"mine": add})
        """,
    )
    write(
        "config.yaml",
        """
        kernels:
          first: {problem: "problems.py:first", sizes: [1]}
          second: {problem: "problems.py:second", sizes: [2, 3]}
        sass_analysis: {enabled: false}
        """,
    )
    call = ["bench", "--device", "cpu", "--rounds", "2", "--json", "out.json"]
    assert cli(*call).returncode == 130
    before, _ = kl.load("out.json").runs, called()

    planned, plan = [], LocalExecutor.plan
    monkeypatch.setattr(LocalExecutor, "plan", lambda s, job: planned.append(job) or plan(s, job))
    assert cli(*call, "--resume").returncode == 0
    assert [job.ref.problem for job in planned] == ["config.yaml:second"]
    assert called() == [3]
    after = kl.load("out.json").runs
    assert after[:4] == before[:4]
    assert [bool(run.time_us) for run in after] == [True] * 6


def test_python_objects_are_resumed_until_what_they_close_over_changes(called):
    lab, log, stall = os.getpid(), os.environ["CALLS"], os.path.abspath("stall")

    def tuned(scale):
        def negate(x, block):
            with open(log[:-1] + "s", "a") as calls:
                print(len(x) if len(x) > 1 else "", file=calls)  # A batch of one is no case.
            if len(x) == 3:
                with contextlib.suppress(FileNotFoundError):  # Of two workers, only one may stall.
                    os.remove(stall[:-1] + "l")
                    os.kill(lab, 2)
                    time.sleep(300)
            return x * scale

        impl = kl.Impl(negate, tune={"block": [1, 2]})
        problem = kl.Problem(torch.neg, "x:f32[n] -> f32[n]")
        return kl.tune(
            problem, impl, cases="n=2,3", device="cpu", rounds=2, json="out.json", resume=True
        )

    log, stall = log[:-1] + "_", stall[:-1] + "_"  # A file that it names would count as its source.
    with pytest.raises(kl.Interrupted):
        tuned(-1)
    left = Path("out.json").read_bytes()
    called()
    assert tuned(-1).ok
    assert called() == [3]
    Path("out.json").write_bytes(left)
    assert {run.verdict for run in tuned(1).runs if run.config} == {"wrong"}


def test_resume_needs_a_file_and_a_bad_call_leaves_no_journal(cli, write, tmp_path):
    refused = cli("check", "add", "--resume")
    assert refused.returncode == 2
    assert "--json FILE" in refused.stderr
    assert cli("check", "nothing", "--device", "cpu", "--json", "out.json").returncode == 2
    assert not list(tmp_path.glob("out.*"))


def test_the_manuals_example(write):
    page = (Path(__file__).parents[2] / "docs/remote.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", page, re.S)
    exec(example, {})
    assert kl.load("sweep.json").ok


def test_the_first_schema_is_still_read(tmp_path):
    sample = Path(__file__).parents[1] / "samples" / "result-1.json.journal"
    (tmp_path / "out.json.journal").write_bytes(sample.read_bytes())
    journal = Journal(tmp_path / "out.json", resume=True)
    journal.close()
    case, subject = journal.earlier.values()
    assert subject.cases == [case.key]
    assert [entrant.run.verdict for entrant in case.outcome.states] == ["right"]
