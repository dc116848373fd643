"""A real sshd and a real Ray cluster, both on loopback. benchmarks/dispatch.py uses them too."""

import contextlib
import getpass
import json
import os
import secrets
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import psutil

from kernellab._session.session import Session

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(holds, seconds=120):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def kill(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


class Sshd:
    """With `bin` on the PATH, `ssh far` gets in, as if the user's configuration said how.

    The far side's PATH has Python's environment and what is put into `far_bin`, and no compiler.
    """

    def __init__(self, folder):
        self.port, self.folder = free_port(), folder
        self.bin, self.far_bin, self.far_tmp = (folder / n for n in ("bin", "far-bin", "far-tmp"))
        for each in (self.bin, self.far_bin, self.far_tmp):
            each.mkdir()
        (self.far_bin / "sh").symlink_to(shutil.which("sh"))
        for key in ("host", "user"):
            command = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key]
            subprocess.run(command, check=True)
        variables = {
            "PATH": f"{self.far_bin}:{Path(sys.executable).parent}",
            "HOME": folder,
            "TMPDIR": self.far_tmp,
            "KERNELLAB_CACHE": folder / "far-cache",
            **{k: os.environ[k] for k in ("PYTHONPATH", "OMP_NUM_THREADS") if k in os.environ},
        }
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {folder}/host\nPidFile none\n"
            f"AuthorizedKeysFile {folder}/user.pub\nStrictModes no\nUsePAM no\nUseDNS no\n"
            "PasswordAuthentication no\nKbdInteractiveAuthentication no\n"
            f"SetEnv {' '.join(f'{name}={value}' for name, value in variables.items())}\n"
        )
        (folder / "known_hosts").write_text(f"far {(folder / 'host.pub').read_text()}")
        (folder / "config").write_text(
            f"Host far\n  HostKeyAlias far\nHost *\n  HostName 127.0.0.1\n  Port {self.port}\n"
            f"  User {getpass.getuser()}\n  IdentityFile {folder}/user\n  IdentitiesOnly yes\n"
            f"  IdentityAgent none\n  UserKnownHostsFile {folder}/known_hosts\n"
            "  GlobalKnownHostsFile none\n  StrictHostKeyChecking yes\n  BatchMode yes\n"
        )
        # ssh finds the user's configuration by the password file, whatever HOME says.
        words = [shutil.which("ssh"), "-F", str(folder / "config")]
        (self.bin / "ssh").write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        (self.bin / "ssh").chmod(0o755)
        self.start()

    def start(self):
        log = ["-E", self.folder / "log"]
        self._process = psutil.Popen([SSHD, "-D", *log, "-f", self.folder / "sshd_config"])
        wait_until(lambda: answers(self.port), 20)

    def cut_connections(self):
        kill(p for p in self._process.children(recursive=True) if p.name().startswith("sshd"))

    def stop(self):
        sessions = [p for p in self._process.children(recursive=True) if "sshd" in p.name()]
        kill([self._process, *sessions])
        self._process.wait()


@contextlib.contextmanager
def ray_variables():
    """What keeps a Ray apart from every other on this machine. Sockets need a short path."""
    with tempfile.TemporaryDirectory(prefix="r", dir="/tmp", ignore_cleanup_errors=True) as folder:
        yield {
            "RAY_TMPDIR": folder,
            "TMPDIR": folder,
            "RAY_ADDRESS": "",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
        }


@contextlib.contextmanager
def ray_cluster(variables):
    """Two nodes, which claim a GPU each. Gives the head's address, and each node's process."""
    with psutil.Popen(
        [sys.executable, __file__],
        env=os.environ | variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as keeper:
        try:
            address, pids = json.loads(next(line for line in keeper.stdout if line[:2] == b'["'))
            yield address, [psutil.Process(pid) for pid in pids]
        finally:
            kill([*keeper.children(recursive=True), keeper])


def _keep_cluster():
    from kernellab._remote.ray_cluster import keeping_to_loopback

    with keeping_to_loopback():
        from ray.cluster_utils import Cluster

        cluster, size = Cluster(), {"num_cpus": 1, "num_gpus": 1, "object_store_memory": 80 << 20}
        quick = {"health_check_period_ms": 1000}
        head = {"include_dashboard": False, "no_monitor": True, "_system_config": quick}
        nodes = [cluster.add_node(**size, **head), cluster.add_node(**size)]
        pids = [node.all_processes["raylet"][0].process.pid for node in nodes]
        print(json.dumps([cluster.address, pids]), flush=True)
        sys.stdin.read()
        cluster.shutdown()


if __name__ == "__main__":
    _keep_cluster()


@contextlib.contextmanager
def one_connection():
    """Calls share it, as the problems of one call do. Each new one would import torch again."""
    with Session() as first, mock.patch.object(Session, "_cluster", staticmethod(first._cluster)):
        yield
