import importlib.util
import ipaddress
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import kernellab as kl
from kernellab._remote import ray_cluster


@pytest.fixture(scope="module")
def variables(servers, require):
    require(importlib.util.find_spec("ray"), "Ray")
    with servers.ray_variables() as variables:
        yield variables


def start(words, variables):
    command = [sys.executable, "-m", "kernellab", *words, "--json", "out.json"]
    # The nodes' GPUs are only claimed, and a real one must not be mistaken for them.
    environment = os.environ | variables | {"CUDA_VISIBLE_DEVICES": ""}
    return psutil.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)


def test_with_no_cluster_it_starts_one_that_keeps_to_loopback(job, variables):
    job.stall_at(12)
    words = ["check", "add", job.impls[0], "--case", "n=11,12", "--device", "cpu", "--on", "ray"]
    with start(words, variables) as lab:
        job.stalled()
        processes = [lab, *lab.children(recursive=True)]
        commands = [" ".join(process.cmdline()) for process in processes]
        sockets = [each for process in processes for each in process.net_connections()]
        lab.terminate()
        said = lab.stderr.read()
    assert any("gcs_server" in command for command in commands)
    assert not any("dashboard.py" in command for command in commands)
    assert any(each.status == "LISTEN" for each in sockets)
    for end in (end for each in sockets for end in (each.laddr, each.raddr) if end):
        assert ipaddress.ip_address(end.ip.removeprefix("::ffff:")).is_loopback
    assert lab.returncode == 130, said
    assert [(run.case["n"], run.verdict) for run in kl.load("out.json").runs] == [(11, "right")]
    psutil.wait_procs(processes, 20)
    assert not [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


@pytest.fixture
def cluster(servers, variables):
    with servers.ray_cluster(variables) as started:
        yield started


def test_the_files_are_private_on_a_node_and_gone_afterwards(cluster, variables, write, tmp_path):
    mark = f"mark {tmp_path}"
    write(
        "k.py",
        f"""
        import os

        def add(a, b):  # {mark}
            print("mode", oct(os.stat(__file__).st_mode))
            return a + b
        """,
    )
    words = ["check", "add", "k.py:add", "--case", "n=8", "--device", "cpu"]
    with start([*words, "--on", f"ray://{cluster[0]}"], variables) as lab:
        said = lab.stderr.read()
    assert lab.returncode == 0, said
    assert set(re.findall(r"mode (\S+)", said)) == {"0o100600"}
    on_node = [file for file in Path(variables["TMPDIR"]).rglob("*") if file.is_file()]
    assert on_node
    assert not [file for file in on_node if mark.encode() in file.read_bytes()]


def test_a_node_is_killed_in_mid_run_and_the_result_is_whole(job, cluster, variables, servers):
    def both_nodes_stall():
        return not list(job.notes.glob("stall *"))

    address, (_, node) = cluster
    job.stall_at(13)
    job.stall_at(14)
    with start([*job.words, "--on", f"ray://{address}"], variables) as lab:
        servers.wait_until(lambda: lab.poll() is not None or both_nodes_stall())
        servers.kill([node, *node.children(recursive=True)])
        (job.notes / "go on").touch()
        said = lab.stderr.read()
    assert lab.returncode == 1, said
    assert "Its case runs again" in said
    assert sorted(job.agents_of(size) for size in (13, 14)) == [1, 2]
    assert [job.agents_of(size) for size in (11, 12)] == [1, 1]
    result = kl.load("out.json")
    job.assert_same_as_here(result)
    assert all(" GPU " in run.card for run in result.runs)
    assert len({(run.case["n"], run.card) for run in result.runs}) == 4


@pytest.mark.parametrize(
    ("device", "expected"),
    [
        (None, [(None, 2), (None, 2)]),
        ("cuda", [(None, 2), (None, 2)]),
        ("vulkan", [("cards", 1)]),
        ("opencl", [("cards", 1)]),
        ("cpu", [("head", 1), ("cards", 1)]),
    ],
)
def test_only_cuda_gets_several_actors_on_a_node(monkeypatch, device, expected):
    nodes = [
        {"NodeID": "head", "Alive": True, "Resources": {"CPU": 1.0}},
        {"NodeID": "cards", "Alive": True, "Resources": {"CPU": 1.0, "GPU": 2.0}},
    ]
    strategies = SimpleNamespace(NodeAffinitySchedulingStrategy=lambda node, soft: node)
    ray = SimpleNamespace(
        nodes=lambda: nodes, util=SimpleNamespace(scheduling_strategies=strategies)
    )
    monkeypatch.setattr(ray_cluster, "_ray", lambda: ray)
    monkeypatch.setattr(ray_cluster, "RayLink", lambda **asked: asked.get("scheduling_strategy"))
    assert ray_cluster.links(device) == expected


def test_an_address_with_no_ray_is_refused_at_once(servers, variables, write):
    with start(
        ["check", "add", "--on", f"ray://127.0.0.1:{servers.free_port()}"], variables
    ) as lab:
        assert "No Ray answers at 127.0.0.1" in lab.stderr.read()
    assert lab.returncode == 2
