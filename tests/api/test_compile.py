import importlib.util
import json
import os
import shutil
from pathlib import Path

import pytest

import kernellab as kl
from kernellab._results.build_folder import read_folder

SAMPLE = Path(__file__).parents[1] / "samples" / "compile-1"

MINE = """
    import torch, triton, triton.language as tl, kernellab as kl

    DEVICE = triton.runtime.driver.active.get_active_torch_device()
    double = kl.Problem(lambda x: 2 * x, "x:T[n] -> T[n]", cases={"n": 4096})

    @triton.jit
    def indices(B: tl.constexpr):
        return tl.program_id(0) * B + tl.arange(0, B)

    @triton.jit
    def kernel(x, out, n, B: tl.constexpr):
        i = indices(B)
        tl.store(out + i, 2 * tl.load(x + i, i < n), i < n)

    def plain(x, block=1024):
        assert x.is_cuda and x.device == DEVICE
        out = torch.empty(x.shape, device="cuda", dtype=x.dtype)
        with torch.cuda.device(x.device):
            kernel[(triton.cdiv(len(x), block),)](x, out, len(x), block)
        torch.cuda.synchronize()
        return out

    searching = triton.autotune([triton.Config({"B": b}) for b in (128, 256, 512)], ["n"])(kernel)

    def tuned(x):
        out = torch.empty_like(x)
        searching[lambda meta: (triton.cdiv(len(x), meta["B"]),)](x, out, len(x))
        return out

    def broken(x): return plain(x, 1000)
    def curious(x): return plain(x) if x.max().item() > 0 else x
    def dies(x): import os; os.abort()
    unoptimised = kl.Impl(plain, env={"PTXAS_OPTIONS": "-O0"})

    class Twice(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: plain(x))
        backward = staticmethod(lambda ctx, gradient: plain(gradient, 256))

    def differentiable(x): return Twice.apply(x)
"""


@pytest.fixture(autouse=True)
def mine(write):
    write("mine.py", MINE)


def compiled(*names, **options):
    impls = [f"mine.py:{name}" for name in names]
    return kl.compile("mine.py:double", impls, **{"target": "sm_80", **options})


def test_the_code_is_specialised_to_the_case_and_no_tensor_is_allocated():
    terabytes, odd = compiled("plain", cases={"n": [2**40, 4097]}).binaries
    assert terabytes.launch.grid == (2**30, 1, 1)
    assert "LDG.E.128" in terabytes.text("sass")
    assert "LDG.E.128" not in odd.text("sass")
    assert "LDG.E.128" not in compiled("plain", layout="misaligned").binaries[0].text("sass")


def test_each_failure_costs_one_verdict_and_says_where():
    result = compiled("broken", "curious", "dies", "plain")
    broken, curious, dies, plain = result.runs
    assert [run.verdict for run in result.runs] == ["crashed", "unsupported", "crashed", "compiled"]
    assert "power of 2" in broken.reason
    assert "mine.py:9: return tl.program_id(0) * B + tl.arange(0, B)" in broken.reason
    assert "needs real values" in curious.reason
    assert "x.max().item()" in curious.reason
    assert "SIGABRT" in dies.reason
    assert (result.status, plain.time_us, len(result.binaries)) == (1, None, 1)


def test_an_autotuned_kernel_gives_every_configuration():
    binaries = compiled("tuned").binaries
    assert [(b.config["B"], b.launch.grid[0]) for b in binaries] == [(128, 32), (256, 16), (512, 8)]


@pytest.mark.gpu
def test_a_tuned_winner_is_the_only_configuration():
    [best] = [run for run in kl.tune("mine.py:double", "mine.py:tuned").runs if run.best]
    assert [b.config for b in kl.compile("mine.py:double", "mine.py:tuned").binaries] == [
        best.config
    ]


def test_two_environments_never_share_a_binary():
    plain, unoptimised = compiled("plain", "unoptimised").binaries
    assert len(unoptimised.text("sass")) > 1.5 * len(plain.text("sass"))


def test_the_backward_pass_is_compiled_too():
    assert [b.launch.grid[0] for b in compiled("differentiable", backward=True).binaries] == [4, 16]


def test_compile_only_runs_nothing_and_exits_by_what_compiled(cli):
    done = cli("bench", "mine.py:double", "mine.py:plain", "--compile-only", "--json", "r.json")
    assert done.returncode == 0
    assert all(word in done.stdout for word in ("compiled", "registers", "spills", "occupancy"))
    stored = kl.load("r.json")
    assert (stored.ok, [run.verdict for run in stored.runs]) == (True, ["compiled"])
    assert cli("check", "add", "cuda", "--compile-only", "--target", "gfx942").returncode == 3


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_builds_run_side_by_side(write):
    meeting = """
        import pathlib, time
        from mine import plain

        def meet(own, other):
            pathlib.Path(own).touch()
            while not pathlib.Path(other).exists():
                time.sleep(0.05)

        def first(x): return meet("a", "b") or plain(x)
        def second(x): return meet("b", "a") or plain(x)
    """
    write("meeting.py", meeting)
    assert kl.compile("mine.py:double", "meeting.py:first", "meeting.py:second", timeout=60)


def test_a_wrong_target_gets_the_nearest(cli):
    done = cli("compile", "add", "--target", "sm_80,sm_91")
    assert (done.returncode, "Did you mean 'sm_" in done.stderr) == (2, True)


SPY = """
    import os, sys
    from cuda.bindings import nvrtc

    def note(what):
        with open("started", "a") as file:
            print(what, file=file)

    def hook(event, arguments):
        if event == "subprocess.Popen" and "--version" not in arguments[1]:
            note(os.path.basename(arguments[1][0]).partition("-")[0])

    sys.addaudithook(hook)
    compile_program = nvrtc.nvrtcCompileProgram
    nvrtc.nvrtcCompileProgram = lambda *given: note("nvrtc") or compile_program(*given)
    from kernellab.kernels.add import PROBLEM
"""


def test_a_second_compile_starts_no_compiler(write, require):
    require(importlib.util.find_spec("cuda.tile"), "cuTile")
    write("spy.py", SPY)
    first = kl.compile("spy.py:PROBLEM", "triton", "cutile", "cuda")
    assert {"ptxas", "tileiras", "nvrtc", "cuobjdump"} <= set(Path("started").read_text().split())
    os.remove("started")
    second = kl.compile("spy.py:PROBLEM", "triton", "cutile", "cuda")
    assert not Path("started").exists(), Path("started").read_text()
    assert (second.binaries, len(second.binaries)) == (first.binaries, 3)


def load_compilation(folder):
    return kl.Compilation._of(*read_folder(folder))


def test_the_folder_reads_back_and_holds_no_stale_files():
    first = compiled("plain", "tuned", out="out")
    assert load_compilation("out").builds == first.builds
    assert Path("out/mine_py_tuned/double_sm80.3.ttgir").exists()
    Path("mine.py").write_text(Path("mine.py").read_text().replace("(128, 256, 512)", "(128, 256)"))
    compiled("tuned", out="out")
    assert not Path("out/mine_py_tuned/double_sm80.3.ttgir").exists()
    assert len(load_compilation("out").binaries) == 3


def test_the_first_schema_is_read():
    [binary] = load_compilation(SAMPLE).binaries
    assert (binary.name, binary.target, binary.launch.block) == ("_Z4fillPf", "sm_80", (128, 1, 1))
    assert "STG.E" in binary.text("sass")


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("manifest.json", lambda text: text[:200], "not a whole manifest"),
        ("manifest.json", lambda text: json.dumps({"schema": 2}), "Upgrade kernellab"),
        ("manifest.json", lambda text: text.replace('"fill_cu/', '"../'), "outside its folder"),
        ("fill_cu/fill_sm80.sass", lambda text: text[:200], "cut off"),
    ],
)
def test_a_damaged_folder_gets_a_clear_error(file, damage, message):
    path = Path(shutil.copytree(SAMPLE, "copy")) / file
    path.write_text(damage(path.read_text()))
    with pytest.raises(kl.UsageError, match=message):
        load_compilation("copy")


def test_a_folder_survives_a_checkout_that_changes_line_ends():
    path = Path(shutil.copytree(SAMPLE, "copy")) / "fill_cu" / "fill_sm80.sass"
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert load_compilation("copy").builds == load_compilation(SAMPLE).builds
