"""What `--device all`, ssh and Ray share, on executors that are this machine's CPU."""

import contextlib
import itertools

import msgspec
import psutil
import pytest
import torch
from msgspec.structs import replace

import kernellab as kl
from kernellab._model.address import Address, read_address
from kernellab._remote import hosts
from kernellab._remote.agent import Agent
from kernellab._remote.executor import installing
from kernellab._remote.messages import Hello, Reply
from kernellab._session import session
from kernellab._workers.executor import LocalExecutor
from kernellab._workers.pool import Lost

NEGATE = kl.Problem(torch.neg, "x:f32[n] -> f32[n]")
IMPLS = {"good": torch.negative, "bad": torch.abs, "other": lambda x: 0 - x}


class Fragile(LocalExecutor):
    """It is lost once the work is done, whenever `loses` says so of a job."""

    def __init__(self, loses):
        super().__init__("cpu", 1)
        self.loses = loses

    def finish(self, job):
        outcome = super().finish(job)
        if self.loses(job):
            raise Lost("It was lost.")
        return outcome


@pytest.fixture
def spread_over(monkeypatch):
    def run(executors, cases):
        monkeypatch.setattr(session, "executors_for", lambda *_: contextlib.nullcontext(executors))
        return kl.bench(NEGATE, IMPLS, cases=cases, device="all", rounds=2)

    return run


def verdicts(result):
    return [(run.case["n"], run.impl, run.verdict, bool(run.time_us)) for run in result.runs]


def test_cases_are_spread_whole_and_come_back_in_order(monkeypatch):
    monkeypatch.setattr(hosts, "local_devices", lambda: ["cpu:0", "cpu:1"])
    spread = kl.bench(NEGATE, IMPLS, cases="n=30:35", device="all", rounds=2)
    assert verdicts(spread) == verdicts(
        kl.bench(NEGATE, IMPLS, cases="n=30:35", device="cpu", rounds=2)
    )
    assert {run.card.split()[1] for run in spread.runs} == {"cpu:0", "cpu:1"}
    assert len({(run.case["n"], run.card) for run in spread.runs}) == 6


def test_a_case_is_planned_for_the_gpu_that_runs_it(spread_over):
    class Changed(LocalExecutor):
        """The first plan was made on a GPU of another kind."""

        def plan(self, job):
            planned = super().plan(job)
            for states in (each.states for each in planned.jobs if not job.only):
                states[:] = [
                    replace(e, run=replace(e.run, device="Old"), stage="done") for e in states
                ]
            return planned

    result = spread_over([Changed("cpu", 1)], "n=30")
    assert [run.verdict for run in result.runs] == ["right", "wrong", "right", "right"]
    assert all(run.device.startswith("CPU") for run in result.runs)


def test_a_kernel_that_takes_its_machine_along_is_one_verdict(spread_over):
    def loses(job):
        return any(e.run.impl == "other" and e.stage == "waiting" for e in job.states)

    result = spread_over([Fragile(loses), Fragile(loses)], "n=30")
    assert [v[2:] for v in verdicts(result)] == [
        ("right", True),
        ("wrong", False),
        ("crashed", False),
        ("right", True),
    ]
    assert "lost each of 2 times that it ran alone" in result.runs[2].reason


def test_losses_that_are_no_kernels_doing_are_blamed_on_none(spread_over):
    count = itertools.count()
    result = spread_over([Fragile(lambda job: next(count) < 3)], "n=30")
    assert [run.verdict for run in result.runs] == ["right", "wrong", "right", "right"]


def test_a_case_that_never_gets_through_comes_to_an_end(spread_over):
    result = spread_over([Fragile(lambda job: job.action == "bench")], "n=30")
    assert all("through no fault that it showed" in run.reason for run in result.runs)
    assert result.status == 1


@pytest.mark.parametrize("among", [1, 2])
def test_a_time_on_a_device_that_executors_share_is_warned_of(spread_over, among):
    class WithVulkan(LocalExecutor):
        def finish(self, job):
            outcome = super().finish(job)
            first, *others = outcome.states
            first = replace(first, run=replace(first.run, timer="vulkan"))
            return replace(outcome, states=[first, *others])

    runs = spread_over([WithVulkan("cpu", among)], "n=30").runs
    warned = [run.impl for run in runs if any("--device vulkan" in w for w in run.warnings)]
    assert warned == ["good"] * (among - 1)


def test_an_agent_that_was_only_out_of_reach_does_not_end_itself(monkeypatch):
    def greet(hello):
        reply = agent.answer(msgspec.msgpack.encode(hello))
        return msgspec.msgpack.decode(reply, type=Reply).answer

    monkeypatch.setattr(psutil.Process, "terminate", lambda _: pytest.fail("It ended itself."))
    monkeypatch.setenv("KERNELLAB_SERVER", "0")  # The agent would, for good.
    agent = Agent()
    first = greet(Hello(False, None))
    assert greet(Hello(False, first)) == first


def test_all_gpus_of_none_is_refused(monkeypatch):
    monkeypatch.setattr(hosts, "count_gpus", lambda: 0)
    with pytest.raises(kl.UsageError, match="torch sees none here"):
        kl.check("add", device="all")


@pytest.mark.gpu
def test_every_gpu_takes_part():
    cards = torch.cuda.device_count()
    result = kl.bench("add", "triton", cases={"n": range(4096, 4096 + 4 * cards)}, device="all")
    assert result.ok
    assert all(run.time_us for run in result.runs)
    assert {run.card.split()[1] for run in result.runs} == {f"cuda:{i}" for i in range(cards)}


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("RAY", Address("ray")),
        ("ray://head:6379/", Address("ray", "head", 6379)),
        ("ssh://me@corp@[::1]:22", Address("ssh", "::1", 22, "me@corp")),
        ("SSH://box/~/my%20env/", Address("ssh", "box", environment="my env")),
        ("ssh://box/opt/env", Address("ssh", "box", environment="/opt/env")),
    ],
)
def test_addresses(text, address):
    assert read_address(text) == address


@pytest.mark.parametrize(
    "text",
    [
        "box",
        "ssh://",
        "ssh://-v",
        "ssh://-l@box",
        "ssh://a b",
        "ssh://a:0",
        "ssh://a/%0A",
        "ray://a/b",
    ],
)
def test_bad_addresses_are_refused(text):
    with pytest.raises(kl.UsageError, match="Write ssh://"):
        read_address(text)


def test_the_far_side_is_told_to_install_from_where_this_one_came(write, monkeypatch, tmp_path):
    write("kernellab-9.dist-info/METADATA", "Name: kernellab\nVersion: 9\n")
    origin = '{"url": "https://example.org/k.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}}'
    write("kernellab-9.dist-info/direct_url.json", origin)
    monkeypatch.syspath_prepend(tmp_path)
    assert installing("pip") == "pip install git+https://example.org/k.git@abc"
