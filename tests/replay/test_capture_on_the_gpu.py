"""Launches of ordinary programs are captured, and replayed in another process."""

import importlib.util
import json
import re
import struct
import sys
from pathlib import Path

import pytest

import kernellab as kl

pytestmark = pytest.mark.gpu

PROGRAM = Path(__file__).with_name("ordinary_program.py")
EXACT = "It gives the expected outputs bit for bit."


@pytest.mark.parametrize(
    ("workload", "kernel"),
    [
        ("triton_tma", "tma_matmul"),
        ("cutile", "tile_add"),
        ("fusion", "^triton_"),
        ("strided_softmax", "direct_copy"),
        ("strided_softmax", "softmax"),
        ("cublas", "gemm|nvjet"),
        ("attention", "flash"),
        ("cudnn_attention", "sdpa"),
        ("pointer_table", "gather_rows"),
    ],
)
def test_a_launch_replays_bit_for_bit(tmp_path, cli, require, monkeypatch, workload, kernel):
    monkeypatch.setenv("TORCHINDUCTOR_COMPILE_THREADS", "1")  # A pool takes longer to start.
    if workload == "cutile":
        require(importlib.util.find_spec("cuda.tile"), "cuTile")
    options = ["--out", tmp_path / "out", "--kernel", kernel, "--skip", 2, "--no-scrub"]
    done = cli("capture", *options, "--", sys.executable, PROGRAM, workload)
    assert done.returncode == 0, done.stdout
    [run] = kl.replay(tmp_path / "out", profile=True, rounds=5).runs
    assert (run.verdict, EXACT in run.notes, bool(run.time_us)) == ("right", True, True), run.reason
    assert not any("changed nothing" in warning for warning in run.warnings)


def test_a_capture_proves_and_scrubs_its_bundle(tmp_path, cli):
    options = ["--out", tmp_path / "out", "--kernel", "gemm|nvjet", "--skip", 2]
    done = cli("capture", *options, "--", sys.executable, PROGRAM, "cublas")
    assert "replays bit for bit" in done.stdout
    [memory] = (tmp_path / "out").glob("*/memory.safetensors")
    assert memory.stat().st_size < 1.01 * 3 * 2**23
    assert EXACT in kl.replay(tmp_path / "out").runs[0].notes


def test_kernels_are_listed_with_their_counts(cli):
    done = cli("capture", "--list", "--", sys.executable, PROGRAM, "strided_softmax")
    assert re.search(r"^ +3 .*softmax", done.stdout, re.M | re.I)


def test_the_manuals_example_runs(write, python):
    manual = (Path(__file__).parents[2] / "docs/replay.md").read_text()
    example, _of_a_dump = re.findall(r"```python\n(.*?)```", manual, re.S)
    done = python(write("example.py", example))
    assert done.returncode == 0, done.stderr


def test_a_bundle_is_no_larger_than_its_operands_need(write, python):
    script = """
        import torch, kernellab as kl
        flat = torch.randn(2**30, device="cuda", dtype=torch.bfloat16)
        a, b = (flat[at : at + 2**22].view(2048, 2048) for at in (2**23, 2**29))
        with kl.capture("out", kernel="gemm|nvjet", scrub=False):
            a @ b
    """
    assert python(write("train.py", script)).returncode == 0
    assert sum(f.stat().st_size for f in Path("out").glob("*/*")) <= 2 * 3 * 2**23
    assert kl.replay("out").ok


def test_a_bundle_holds_no_unrelated_memory(write, python):
    script = """
        import torch, kernellab as kl
        x = torch.randn(512, 512, device="cuda")
        secrets = [torch.full((512, 512), -1234.5, device="cuda") for _ in range(5)]
        del secrets[0]  # The next output gets its memory.
        with kl.capture("out") as capture:
            x.t().contiguous()
        torch._foreach_mul_(secrets, 1.0)  # This leaves their addresses on the stack.
        with capture:
            x.sum()
    """
    done = python(write("train.py", script))
    assert done.returncode == 0, done.stderr
    files = list(Path("out").glob("*/memory.safetensors"))
    assert [struct.pack("f", -1234.5) * 4 in file.read_bytes() for file in files] == [False] * 2


def test_a_launch_into_a_graph_is_said_and_does_not_spoil_it(write, cli):
    script = """
        import torch
        x, graph = torch.ones(8, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            x.neg_()
        graph.replay()
        assert x.sum() == -8
    """
    done = cli(
        "capture", "--out", "out", "--kernel", "neg", "--", sys.executable, write("g.py", script)
    )
    assert (done.returncode, "into a CUDA graph" in done.stdout) == (3, True)


def test_a_wrong_call_is_saved(write):
    write("mine.py", "def add(a, b): return a - b")
    [run] = kl.check("add", "mine.py:add", cases={"n": 1000}, save_failed="failed").runs
    [manifest] = Path("failed").glob("*/bundle.json")
    assert run.verdict == "wrong"
    assert run.reason.splitlines()[0] in json.loads(manifest.read_text())["origin"]["remark"]
    assert EXACT in kl.replay("failed").runs[0].notes


def test_a_cubin_for_another_gpu_is_unsupported(write, build):
    sample = Path(__file__).parents[1] / "samples/bundle-1"
    source = "struct J { int n; float* x; long s; float* y; }; __global__ void scale(J) {}"
    write("old.cubin", "").write_bytes(build(source, "sm_75"))
    run = kl.replay(sample, "old.cubin").runs[1]
    assert (run.verdict, "not for this GPU" in run.reason) == ("unsupported", True)
