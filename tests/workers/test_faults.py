import json
import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest
import torch

import kernellab as kl

NEGATE = kl.Problem(torch.neg, "x:f32[n] -> f32[n]")


def floods(x):
    while True:
        print("x" * 100_000)


def hangs(x):
    while True:
        pass


@pytest.mark.parametrize(
    ("fault", "verdict", "words"),
    [
        (lambda x: os.kill(os.getpid(), signal.SIGSEGV), "crashed", "SIGSEGV"),
        (lambda x: os.kill(os.getpid(), signal.SIGKILL), "crashed", "want of memory"),
        (lambda x: sys.exit(0), "crashed", "sys.exit(0)"),
        (lambda x: os._exit(0), "crashed", "exited with status 0"),
        (lambda x: torch.empty(1 << 50), "crashed", "memory"),
        (lambda x: 1 / 0, "crashed", "ZeroDivisionError: division by zero\nat "),
        (floods, "crashed", "printed more than"),
        (hangs, "timed-out", "No answer in 3 s"),
    ],
)
def test_a_fault_costs_one_verdict(fault, verdict, words, capsys):
    impls = {"before": torch.negative, "fault": fault, "after": lambda x: 0 - x}
    result = kl.bench(NEGATE, impls, cases="n=9", timeout=3, rounds=2, device="cpu")
    assert [run.verdict for run in result.runs] == ["right", verdict, "right", "right"]
    assert [bool(run.time_us) for run in result.runs] == [True, False, True, True]
    assert words in result.runs[1].reason
    assert len(capsys.readouterr().err) < 100_000


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_stopping_leaves_no_process_and_ctrl_c_keeps_what_was_finished(stop, write, tmp_path):
    write(
        "k.py",
        """
        import os, pathlib, subprocess, time

        def stalls(a, b):
            if len(a) == 2:
                subprocess.Popen(["sleep", "300"])
                pathlib.Path("pid").write_text(str(os.getpid()))
                pathlib.Path("stalled").touch()
                time.sleep(300)
            return a + b
        """,
    )
    arguments = ["check", "add", "k.py:stalls", "--case", "n=1,2", "--json", "r.json"]
    lab = subprocess.Popen([sys.executable, "-m", "kernellab", *arguments], stderr=subprocess.PIPE)
    while not (tmp_path / "stalled").exists():
        assert lab.poll() is None
        time.sleep(0.05)
    worker = psutil.Process(int((tmp_path / "pid").read_text()))
    children = [worker, *worker.children(recursive=True)]
    assert len(children) == 2
    lab.send_signal(stop)
    assert b"Traceback" not in lab.communicate(timeout=30)[1]
    alive = psutil.wait_procs(children, timeout=2)[1]
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
    if stop == signal.SIGINT:
        stored = json.loads((tmp_path / "r.json").read_text())
        assert [(run["case"], run["verdict"]) for run in stored["runs"]] == [({"n": 1}, "right")]
        assert (lab.returncode, kl.load("r.json").ok) == (130, False)


def test_what_cannot_be_sent_to_a_worker_runs_here_and_says_so():
    lock = threading.Lock()

    def locked(x):
        with lock:
            return -x

    result = kl.check(NEGATE, locked, torch.abs, cases="n=9", device="cpu")
    assert [run.verdict for run in result.runs] == ["right", "wrong"]
    assert "calling process" in result.runs[0].notes[0]


def test_a_worker_sees_the_callers_modules_as_they_are_now(write, monkeypatch):
    monkeypatch.syspath_prepend(write("mutable.py", "SIGN = 1\ndef fn(x): return SIGN * x").parent)
    import mutable

    mutable.SIGN = -1
    (run,) = kl.check(NEGATE, mutable.fn, cases="n=9", device="cpu").runs
    assert (run.verdict, run.notes) == ("right", [])


def test_one_files_torch_settings_do_not_reach_another(write):
    write(
        "a.py", "import torch\ntorch.set_default_dtype(torch.float64)\ndef fn(a, b): return a + b"
    )
    write("b.py", "import torch\ndef fn(a, b): return torch.zeros(len(a)) + a + b")
    assert kl.check("add", "a.py:fn", "b.py:fn", cases="n=9", device="cpu").ok


def test_impl_env_holds_for_that_implementation_alone():
    def signed(x):
        return x * int(os.environ.get("SIGN", 1))

    result = kl.check(
        NEGATE, kl.Impl(signed, env={"SIGN": "-1"}), signed, cases="n=9", device="cpu"
    )
    assert [run.verdict for run in result.runs] == ["right", "wrong"]


def test_a_variable_that_is_read_only_once_is_refused():
    names = ["CUDA_TILE_TESTING_DISABLE_DIV", "TORCHINDUCTOR_MAX_AUTOTUNE", "NVIDIA_TF32_OVERRIDE"]
    impls = {name: kl.Impl(torch.neg, env={name: "1"}) for name in names}
    result = kl.check(NEGATE, impls, cases="n=9", device="cpu")
    assert result.status == 3
    assert [(r.verdict, r.impl in r.reason) for r in result.runs] == [("unsupported", True)] * 3
