import os
import runpy
from pathlib import Path

import torch

SERVERS = runpy.run_path(str(Path(__file__).parents[2] / "remote/servers.py"))


def test_a_dump_is_replayed_over_ssh_and_its_outputs_come_back(
    scale, cli, require, tmp_path_factory, monkeypatch
):
    require(SERVERS["SSHD"], "sshd")
    sshd = SERVERS["Sshd"](tmp_path_factory.mktemp("sshd"))
    monkeypatch.setenv("PATH", f"{sshd.bin}:{os.environ['PATH']}")
    words = [scale().absolute(), "-o", "tensor_2", "-v", "expected.pt", "--out", "written"]
    try:
        done = cli("replay", *words, "--on", "ssh://far")
    finally:
        sshd.stop()
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Accepted publickey" in (sshd.folder / "log").read_text()
    torch.testing.assert_close(torch.load("written/tensor_2.pt"), scale.answer)
