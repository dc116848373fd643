"""Agents as Ray's actors: one for each GPU, or else one for each node."""

import contextlib
import json
import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from typing import Any
from unittest import mock

import psutil

from kernellab._libraries import ray as internals
from kernellab._model.address import Address
from kernellab._model.errors import UsageError
from kernellab._remote.executor import installing
from kernellab._workers.pool import Lost

_CLIENT_PORT = 10001
_RESTARTS = 100
_POLL_SECONDS = 0.5
_PARTING_SECONDS = 8


def _ray() -> Any:
    try:
        import ray
    except ImportError:
        raise UsageError(
            "--on ray needs Ray: pip install 'ray[client]>=2.61,<3' (Python 3.11 or later)"
        ) from None
    return ray


@contextlib.contextmanager
def keeping_to_loopback() -> Iterator[None]:
    """Whatever Ray starts inside listens on loopback only, and asks nothing of the network."""
    variables = {
        # Despite its name it holds on Linux too. Without it Ray finds its own address by
        # connecting a socket towards a public resolver, and listens on every interface.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        # Of TPUs it would ask the cloud's metadata server.
        "RAY_OVERRIDE_RESOURCES": json.dumps({"TPU": 0}),
    }
    with mock.patch.dict(os.environ, variables):
        _ray()
        with (
            internals.is_cluster_enabled.patched(False),
            # With the dashboard and the statistics both off, Ray still starts this server, which
            # then asks three metadata addresses which cloud it is in. No setting prevents that.
            internals.start_api_server.patched(mock.MagicMock()),
        ):
            yield


@contextlib.contextmanager
def connected(address: Address) -> Iterator[None]:
    """A program that has called `ray.init` itself keeps its connection."""
    ray = _ray()
    if ray.is_initialized():
        yield
        return
    on_term = signal.getsignal(signal.SIGTERM)
    with (
        keeping_to_loopback(),
        # It would print each of its retries among the results, whatever `log_to_driver` says.
        internals.print_logs.patched(mock.MagicMock()),
    ):
        settings: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
        target = _target(address)
        try:
            try:
                ray.init(target, **settings, **({} if target else {"include_dashboard": False}))
            except Exception as error:  # Ray's errors share no class.
                raise UsageError(f"Cannot connect to Ray. {_last_line(error)}") from None
            finally:
                if on_term and threading.current_thread() is threading.main_thread():
                    signal.signal(signal.SIGTERM, on_term)  # Ray's own would lose the result.
            yield
        finally:
            ray.shutdown()


def _target(address: Address) -> str | None:
    """On one of the cluster's nodes the lab is a driver. Elsewhere it goes through Ray Client."""
    if not address.host:
        return None
    port = address.port or _CLIENT_PORT
    where = f"[{address.host}]:{port}" if ":" in address.host else f"{address.host}:{port}"
    try:
        socket.create_connection((address.host, port), timeout=10).close()
    except OSError as error:
        raise UsageError(
            f"No Ray answers at {where}: {error.strerror or error}. Name the head's port: 6379 "
            f"from one of its nodes, or {_CLIENT_PORT} from elsewhere."
        ) from None
    for process in psutil.process_iter(["name"]):
        with contextlib.suppress(psutil.Error):
            words = process.cmdline() if process.info["name"] == "raylet" else []
            if any(w.startswith("--gcs-address=") and w.endswith(f":{port}") for w in words):
                return where
    return f"ray://{where}"


def links(device: str | None) -> list[tuple["RayLink", int]]:
    """Each with how many share its node. Ray picks the GPUs, and new ones if a node is lost."""
    ray = _ray()
    nodes = [node for node in ray.nodes() if node["Alive"]]
    counts = [int(node["Resources"].get("GPU", 0)) for node in nodes]
    if device in (None, "cuda") and any(counts):
        return [(RayLink(num_gpus=1, num_cpus=0), max(counts)) for _ in range(sum(counts))]
    # Two on one node would disturb each other's times.
    pinned = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
    if device != "cpu" and any(counts):
        # Ray deals out GPUs by CUDA_VISIBLE_DEVICES, which Vulkan and OpenCL need not heed.
        usable = [node["NodeID"] for node, count in zip(nodes, counts, strict=True) if count]
        one = {"num_gpus": 1, "num_cpus": 0}
        return [(RayLink(**one, scheduling_strategy=pinned(n, soft=False)), 1) for n in usable]
    usable = [node["NodeID"] for node in nodes if node["Resources"].get("CPU", 0) >= 1]
    if not usable:
        raise UsageError("The Ray cluster has no node with a GPU or a CPU to give. Add one.")
    return [(RayLink(num_cpus=1, scheduling_strategy=pinned(n, soft=False)), 1) for n in usable]


def _actor_class() -> type:
    """It is made here so that it travels by value, and can tell that kernellab is missing."""

    class KernellabAgent:
        def __init__(self) -> None:
            from kernellab._remote.agent import Agent

            self.agent = Agent()

        def label(self) -> str:
            import ray

            gpus = ",".join(map(str, ray.get_gpu_ids()))
            node = ray.get_runtime_context().get_node_id()[:6]
            return f"node {node}" + (f" GPU {gpus}" if gpus else "")

        def answer(self, message: bytes) -> bytes:
            return self.agent.answer(message)

        def close(self) -> None:
            self.agent.close()

    return KernellabAgent


class RayLink:
    def __init__(self, **placement: object) -> None:
        self.label = ""
        self._ray = _ray()
        # The second thread is for `close`, in the middle of a case.
        settings = {"max_restarts": _RESTARTS, "max_concurrency": 2, **placement}
        self._actor = self._ray.remote(_actor_class()).options(**settings).remote()
        self._is_stopped = self._is_placed = False

    def connect(self) -> None:
        """Ray repeats this call until it has placed the actor, anew after a loss."""
        self._is_placed = False
        try:
            self.label = self._get(self._actor.label.options(max_task_retries=-1).remote())
        except self._ray.exceptions.RayError as error:
            if "No module named 'kernellab" in str(error):  # Ray passes only the text on.
                raise UsageError(
                    f"A node lacks this kernellab. Run on each: {installing('pip')}"
                ) from None
            raise UsageError(
                f"Ray gave up {self.label or 'an actor'}. {_last_line(error)}"
            ) from None

        self._is_placed = True

    def ask(self, message: bytes) -> bytes:
        """Ray must not repeat this one: it would wait for this actor while other GPUs are free."""
        errors = self._ray.exceptions
        try:
            answer: bytes = self._get(self._actor.answer.remote(message))
        except (errors.RayActorError, errors.ObjectLostError, errors.OutOfMemoryError):
            raise Lost(f"Ray lost {self.label}.") from None
        except errors.RayTaskError as error:
            raise UsageError(f"The agent on {self.label} failed. {_last_line(error)}") from None
        except errors.RayError as error:
            raise Lost(f"Ray lost {self.label}. {_last_line(error)}") from None
        return answer

    def stop(self) -> None:
        self._is_stopped = True

    def close(self) -> None:
        with contextlib.suppress(Exception):  # The cluster may be gone.
            if self._is_placed:
                self._ray.wait([self._actor.close.remote()], timeout=_PARTING_SECONDS)
            self._ray.kill(self._actor)

    def _get(self, reference: object) -> Any:
        while not self._is_stopped:
            try:
                return self._ray.get(reference, timeout=_POLL_SECONDS)
            except self._ray.exceptions.GetTimeoutError:
                continue
            except ConnectionError as error:
                raise UsageError(f"The connection to Ray was lost. {_last_line(error)}") from None
        raise UsageError("The run was stopped.")


def _last_line(error: BaseException) -> str:
    return str(error).strip().rpartition("\n")[2].strip()[:500]
