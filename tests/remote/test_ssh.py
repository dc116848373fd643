import os
import shutil
import sys
import threading
from pathlib import Path

import psutil
import pytest
import torch

import kernellab as kl
from kernellab._workers.remote import ssh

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
    job.stall_at(2)
    job.stall_at(4)
    (thread := threading.Thread(target=mishaps)).start()
    lost = cli(*call)
    thread.join()
    sshd.start()
    assert lost.returncode == 130
    assert "The connection to far was lost" in lost.stderr
    assert "Cannot reach far" in lost.stderr
    assert {run.case["n"] for run in kl.load("out.json").runs} == {1, 3}
    assert not psutil.wait_procs(workers, 30)[1]

    assert cli(*call, "--resume").returncode == 1
    assert [job.agents_of(size) for size in (2, 3, 4)] == [2, 1, 2]
    result = kl.load("out.json")
    job.assert_same_as_here(result)
    assert all(run.again.endswith(" --on ssh://far") and run.card for run in result.runs)
    assert not [*Path.cwd().rglob("x"), *sshd.folder.rglob("x")]
    servers.wait_until(lambda: not list(sshd.far_tmp.glob("kernellab-*")), 30)


def test_objects_and_winners_travel_and_the_far_side_needs_no_compiler(sshd, write, require):
    """One call's sessions share a connection, as a project's do."""
    from kernellab._api.call import calling

    require(any(Path("/usr/bin").glob("mlir-opt*")), "mlir-opt")
    far = {"on": f"ssh://far{sys.prefix}", "device": "cpu", "cases": "n=8", "rounds": 2}
    problem = kl.Problem(torch.neg, "x:f32[n] -> f32[n]")
    impl = kl.Impl(lambda x, sign=1: sign * x, tune={"sign": [1, -1]})
    shutil.copy(ROOT / "examples/vulkan/vadd.mlir", "vadd.mlir")
    kernel = kl.Kernel("vadd.mlir", grid="cdiv(n, 64)")
    add = {"cases": "n=1024", "device": "cpu"}
    with calling():
        assert [run.config for run in kl.tune(problem, impl, **far).runs if run.best] == [
            {"sign": -1}
        ]
        assert not (sshd.folder / "far-cache/tuned").exists()
        assert kl.bench(problem, impl, **far).runs[0].config == {"sign": -1}

        (unbuilt,) = kl.check("add", kernel, on=far["on"], **add).runs
        assert "mlir-opt and mlir-translate are missing" in unbuilt.reason
        assert kl.check("add", kernel, **add).ok
        assert kl.check("add", kernel, on=far["on"], **add).ok

        write("hidden.py", "")
        write("k.py", "__import__('hid' + 'den')\ndef add(a, b): return a + b")
        with pytest.raises(kl.UsageError, match=r"(?s)Cannot import k\.py.*--send FILE"):
            kl.check("add", "k.py:add", on=far["on"], **add)
        assert kl.check("add", "k.py:add", on=far["on"], send="hidden.py", **add).ok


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
    assert f"/bin/python' -m pip install kernellab=={kl.__version__}" in refused.stderr


def test_an_unknown_host_key_is_refused_as_ssh_would(sshd, cli):
    refused = cli("check", "add", "--on", f"ssh://127.0.0.1:{sshd.port}")
    assert refused.returncode == 2
    assert "Host key verification failed" in refused.stderr
