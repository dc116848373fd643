import importlib.util
import os
import shutil
import sys
import threading
from pathlib import Path

import psutil
import pytest
import torch

import kernellab as kl
from kernellab._remote import ssh

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def running_sshd(servers, require, tmp_path_factory):
    require(servers.SSHD, "sshd")
    sshd = servers.Sshd(tmp_path_factory.mktemp("sshd"))
    yield sshd
    sshd.stop()


@pytest.fixture
def sshd(running_sshd, monkeypatch):
    monkeypatch.setenv("PATH", f"{running_sshd.bin}:{os.environ['PATH']}")
    return running_sshd


def test_a_cut_connection_costs_nothing_and_a_lost_machine_is_resumed(
    sshd, job, cli, servers, monkeypatch
):
    def mishaps():
        workers.append(psutil.Process(job.stalled()))
        (job.notes / "stalled").unlink()
        sshd.cut_connections()
        workers.append(psutil.Process(job.stalled()))
        monkeypatch.setattr(ssh, "RECONNECT_SECONDS", 0.5)
        sshd.stop()

    workers, call = [], [*job.words, "--on", "ssh://far", "--device", "cpu", "--json", "out.json"]
    job.stall_at(12)
    job.stall_at(14)
    (thread := threading.Thread(target=mishaps)).start()
    lost = cli(*call)
    thread.join()
    sshd.start()
    assert lost.returncode == 130
    assert "The connection to far was lost" in lost.stderr
    assert "Cannot reach far" in lost.stderr
    assert {run.case["n"] for run in kl.load("out.json").runs} == {11, 13}
    assert not psutil.wait_procs(workers, 30)[1]

    assert cli(*call, "--resume").returncode == 1
    assert [job.agents_of(size) for size in (12, 13, 14)] == [2, 1, 2]
    result = kl.load("out.json")
    job.assert_same_as_here(result)
    assert all(run.again.endswith(" --on ssh://far") and run.card for run in result.runs)
    assert not [*Path.cwd().rglob("x"), *sshd.folder.rglob("x")]
    servers.wait_until(lambda: not list(sshd.far_tmp.glob("kernellab-*")), 30)


@pytest.fixture(scope="class")
def one_connection(servers):
    with servers.one_connection():
        yield


@pytest.fixture
def far(sshd, one_connection):
    return {"on": f"ssh://far{sys.prefix}", "device": "cpu"}


class TestWhatTravels:
    def test_objects_go_there_and_winners_are_kept_here(self, far, sshd):
        problem = kl.Problem(torch.neg, "x:f32[n] -> f32[n]")
        impl = kl.Impl(lambda x, sign=1: sign * x, tune={"sign": [1, -1]})
        tuned = kl.tune(problem, impl, cases="n=8", rounds=2, **far)
        assert [run.config for run in tuned.runs if run.best] == [{"sign": -1}]
        assert not (sshd.folder / "far-cache/tuned").exists()
        assert kl.bench(problem, impl, cases="n=8", rounds=2, **far).runs[0].config == {"sign": -1}

    def test_what_was_compiled_here_needs_no_compiler_there(self, far, write, require):
        require(any(Path("/usr/bin").glob("mlir-opt*")), "mlir-opt")
        require(importlib.util.find_spec("vulkan"), "vulkan")
        shutil.copy(ROOT / "examples/vulkan/vadd.mlir", "vadd.mlir")
        kernel = kl.Kernel("vadd.mlir", grid="cdiv(n, 64)")
        (unbuilt,) = kl.check("add", kernel, cases="n=1024", **far).runs
        assert "mlir-opt and mlir-translate are missing" in unbuilt.reason
        assert kl.check("add", kernel, cases="n=1024", device="cpu").ok
        assert kl.check("add", kernel, cases="n=1024", **far).ok

    def test_an_exo_folder_is_built_here_and_runs_there(self, far, write, require):
        require(os.environ.get("EXO_EXOCC"), "Exo")
        shutil.copytree(ROOT / "examples/exo/cpu", "procs", ignore=shutil.ignore_patterns("bin"))
        result = kl.check("procs", cases="M=N=K=16", **far)
        assert result.ok
        assert all(run.card for run in result.runs)

    def test_a_file_that_no_text_names_is_sent_when_asked(self, far, write):
        write("hidden.py", "")
        write("k.py", "__import__('HIDDEN'.lower())\ndef add(a, b): return a + b")
        with pytest.raises(kl.UsageError, match=r"(?s)Cannot import k\.py.*--send FILE"):
            kl.check("add", "k.py:add", cases="n=8", **far)
        assert kl.check("add", "k.py:add", cases="n=8", send="hidden.py", **far).ok


@pytest.mark.parametrize(
    ("python", "said"),
    [
        (None, "kernellab does not start on far"),
        ("echo Welcome; echo kernellab 0.0.1", "far has kernellab 0.0.1"),
    ],
)
def test_a_missing_or_other_kernellab_gets_the_command_that_fixes_it(
    python, said, sshd, cli, write
):
    environment = Path.cwd() / "it's $(mkdir x) `here`"
    if python:
        write(environment / "bin/python", f"#!/bin/sh\n{python}").chmod(0o755)
    refused = cli("check", "add", "--on", f"ssh://far{environment}")
    assert refused.returncode == 2
    assert said in refused.stderr
    assert (
        f"/bin/python' -m pip install .  # in a checkout of kernellab {kl.__version__}"
        in refused.stderr
    )


def test_an_unknown_host_key_is_refused_as_ssh_would(sshd, cli):
    refused = cli("check", "add", "--on", f"ssh://127.0.0.1:{sshd.port}")
    assert refused.returncode == 2
    assert "Host key verification failed" in refused.stderr
