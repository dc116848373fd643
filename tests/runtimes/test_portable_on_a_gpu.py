"""The portable runtime on an NVIDIA GPU, with NVIDIA's Python packages hidden."""

import re
import textwrap

import pytest

import kernellab as kl

pytestmark = pytest.mark.gpu

HIDING = "import sys; sys.modules.update(dict.fromkeys({!r}))\n"
HIDDEN = HIDING.format(["cuda.bindings", "cupti", "pynvml", "nvmath"])
KERNELS = """
    import torch, triton, triton.language as tl

    @triton.jit
    def kernel(a, b, out, n, limit, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + at, tl.load(a + at, at < n) + tl.load(b + at, at < n), at < limit)

    def launch(a, b, beyond):
        out, n = torch.empty_like(a), a.numel()
        kernel[(triton.cdiv(n, 1024),)](a, b, out, n, n + beyond, 1024)
        return out

    def right(a, b): return launch(a, b, 0)
    def short(a, b): return launch(a, b, -1)
    def long(a, b): return launch(a, b, 1)

    def plain(a, b, out):
        torch.add(a, b, out=out)

    def aside(a, b, out):  # Its stream waits for no other, and none waits for it.
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.add(a, b, out=out)
"""


@pytest.fixture
def run(cli_after, write):
    write("mine.py", KERNELS)

    def run(*arguments, status=0, prelude=HIDDEN):
        done = cli_after(prelude, *arguments, "--json", "out.json")
        assert done.returncode == status, done.stdout + done.stderr
        return kl.load("out.json").runs, done.stdout

    return run


def by_name(runs):
    return {run.impl.removeprefix("mine.py:"): run for run in runs}


def test_it_tells_right_from_wrong_and_names_the_guard_that_it_lacks(run):
    names = ["mine.py:right", "mine.py:short", "mine.py:long"]
    runs, table = run("check", "add", *names, "--case", "n=1000", status=1)
    assert [each.verdict for each in runs] == ["right", "wrong", "wrong"], table
    assert not runs[0].interpreted
    assert "past the end" in runs[2].reason
    assert "The portable runtime has no guard pages" in table
    assert "pip install 'cuda-bindings" in table


def test_it_times_the_bundled_kernels_and_names_what_the_others_need(run):
    runs, table = run("bench", "add", "torch", "triton", "--case", "n=67108864")
    assert [each.timer for each in runs] == ["torch-events"] * 2, table
    assert "torch's events" in table
    assert 0.7 < by_name(runs)["triton"].speedup.value < 1.4, table
    runs, table = run("check", "add", "cublas", "cuda", "--case", "n=1024", status=3)
    assert "It needs nvmath-python. Install it: pip install" in runs[0].reason
    assert "cuda-bindings" in runs[1].reason, table


def test_its_times_agree_with_cuptis_and_leave_out_the_launch(run):
    arguments = ["bench", "add", "mine.py:right", "--case", "n=1024,67108864", "--cache", "cold"]
    (small, large), (_, by_cupti) = (
        [each for each in run(*arguments, prelude=prelude)[0] if each.impl == "mine.py:right"]
        for prelude in (HIDDEN, "")
    )
    assert by_cupti.timer == "cupti"
    assert large.time_us.value == pytest.approx(by_cupti.time_us.value, rel=0.15)
    assert small.time_us.value < small.wall_us


def test_work_on_a_side_stream_is_timed(run):
    runs, table = run("bench", "add", "mine.py:plain", "mine.py:aside", "--case", "n=67108864")
    plain, aside = (by_name(runs)[name].time_us.value for name in ("plain", "aside"))
    assert 0.85 < aside / plain < 1.3, table


def test_it_tunes(run):
    runs, table = run("tune", "add", "triton", "--case", "n=4194304")
    [best] = [each for each in runs if each.best]
    assert (best.timer, set(best.config)) == ("torch-events", {"block", "num_warps"}), table


IN_ONE_PROCESS = """
    import torch, triton, triton.language as tl
    from kernellab._runtimes import open_runtime

    @triton.jit
    def stray(x):
        tl.store(x + (1 << 40), 1)

    runtime = open_runtime("cuda")
    print(runtime.versions()["runtime"])
    torch.ones(4096, dtype=torch.uint8, device="cuda")
    with runtime.poisoned_allocator(0x7B):
        fresh = torch.empty(4096, dtype=torch.uint8, device="cuda")
    print(bool(fresh.eq(0x7B).all()), runtime.fault())
    stray[(1,)](fresh)
    print(runtime.fault(), runtime.fault(), flush=True)
"""


def test_it_poisons_free_memory_and_tells_an_illegal_address(write, python):
    done = python(write("one.py", HIDDEN + textwrap.dedent(IN_ONE_PROCESS)))
    assert done.stdout.split() == ["portable", "True", "None", "address", "address"], done.stderr


def test_doctor_names_each_missing_package(cli_after):
    table = re.sub(r"\n +", " ", cli_after(HIDDEN, "doctor").stdout)
    assert re.search(r"^GPU +works .*runtime portable", table, re.M), table
    for part in ("Guard pages", "CUPTI timer", "Clocks and energy", "cuBLAS", "NVRTC"):
        assert re.search(rf"^{part} +missing .*pip install", table, re.M), table


def test_with_only_the_bindings_that_torch_brings_it_keeps_its_guard_pages(run):
    prelude = HIDING.format(["cupti", "pynvml", "nvmath"])
    arguments = ["bench", "add", "mine.py:right", "--case", "n=1000", "--cache", "cold"]
    runs, table = run(*arguments, prelude=prelude)
    assert by_name(runs)["right"].timer == "events", table
    assert "cupti-python is missing" in table
    assert "no guard pages" not in table
