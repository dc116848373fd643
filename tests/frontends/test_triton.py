import re
from pathlib import Path

import pytest
import torch

import kernellab as kl

FILE = Path(__file__).with_name("ordinary_matmul.py")
MATMUL = f"{FILE}:matmul"
SMALL = "m=33 n=20 k=70"


def test_the_interpreter_checks_and_never_times():
    result = kl.bench("gemm", MATMUL, cases=SMALL, rounds=2, device="cpu")
    run = result.runs[0]
    assert (run.verdict, run.interpreted, run.time_us, result.ok) == ("right", True, None, True)
    assert "right (interpreted)" in str(result)


def test_a_bf16_matmul_is_checked_in_the_interpreter():
    result = kl.check("gemm", MATMUL, "triton", cases=SMALL, dtype="bf16", device="cpu")
    assert [(run.verdict, run.interpreted) for run in result.runs] == [("right", True)] * 2


def test_an_f32_dot_is_tf32_with_or_without_a_gpu(device):
    plain, stated = kl.check("gemm", MATMUL, cases=SMALL, dtype="f32,tf32", device=device).runs
    assert (plain.verdict, stated.verdict) == ("wrong", "right")
    assert 'TF32. If that is meant, state precision="tf32"' in plain.reason


def test_a_large_case_is_checked_at_a_small_size_and_says_so():
    large, small = kl.check("gemm", MATMUL, cases="m=n=4096 k=1", device="cpu").runs
    assert (large.verdict, small.verdict) == ("unsupported", "right")
    assert small.case == {"m": 512, "k": 1, "n": 512}


def test_code_that_needs_a_gpu_is_unsupported_without_one():
    if torch.cuda.is_available():
        pytest.skip("needs a machine with no GPU")
    (run,) = kl.check("add", lambda a, b: a.cuda() + b.cuda(), cases="n=9").runs
    assert run.verdict == "unsupported"


def test_the_two_line_program_runs_from_a_script_with_no_main_guard(write, python):
    program = """
import torch, kernellab as kl

gemm = kl.Problem(torch.matmul, "a:f16[m,k] b:f16[k,n] -> f16[m,n]", flops="2*m*n*k")
print(kl.bench(gemm, matmul, cases={"m=n=k": [64, 128]}, budget=0.1))
"""
    done = python(write("script.py", FILE.read_text() + program))
    assert len(re.findall(r"^  \S+ +right", done.stdout, re.MULTILINE)) == 4, done.stderr
    assert "calling process" not in done.stdout


def test_a_kernel_from_a_notebook_cell_reaches_the_worker(write, python):
    program = f"""
        import linecache, kernellab as kl
        source = open({str(FILE)!r}).read()
        linecache.cache["<cell 1>"] = (len(source), None, source.splitlines(True), "<cell 1>")
        exec(compile(source, "<cell 1>", "exec"))
        (run,) = kl.check("gemm", matmul, cases={SMALL!r}).runs
        print(run.verdict, run.notes)
    """
    done = python(write("notebook.py", program))
    assert done.stdout == "right []\n", done.stderr


def test_a_slow_interpreter_is_cut_short_only_at_the_labs_own_sizes(write):
    write(
        "hurried.py",
        """
        from kernellab._check import checker
        from kernellab.kernels.add.with_triton import add

        checker._INTERPRETER_SECONDS = 0
        """,
    )
    chosen, named = (
        kl.check("add", "hurried.py:add", cases=c, device="cpu") for c in (None, "n=9")
    )
    assert "only the first inputs" in chosen.runs[0].notes[0]
    assert (chosen.ok, named.ok, named.runs[0].notes) == (True, True, [])


OWN_TUNER = """
    import torch, triton, triton.language as tl

    class Tuner(triton.runtime.Autotuner):
        def run(self, *args, **kwargs):
            times = {c: 0 for c in self.configs}
            if len(self.configs) > 1:
                times = {c: triton.testing.do_bench(lambda: None) for c in self.configs}
            self.best_config = min(times, key=times.get)
            return self.fn.run(*args, **kwargs, **self.best_config.all_kwargs())

    @triton.jit
    def kernel(A, B, Out, n, BLOCK: tl.constexpr):
        i = tl.arange(0, BLOCK)
        tl.store(Out + i, tl.load(A + i, i < n) + tl.load(B + i, i < n), i < n)

    configs = [triton.Config({"BLOCK": size}) for size in (16, 8)]
    tuned = Tuner(kernel, kernel.arg_names, configs, ["n"], None, None)

    def add(a, b):
        tuned[(1,)](a, b, out := torch.empty_like(a), len(a))
        return out

    kept = []

    def add_and_keep(a, b):
        out = torch.empty_like(a)
        if kept:
            kept[0][1, 1, 1](a, b, out, len(a), kept[1])
        else:
            kept.extend([tuned[(1,)](a, b, out, len(a)), tuned.best_config.kwargs["BLOCK"]])
        return out
"""


@pytest.mark.parametrize("file", ["tuner.py", "late.py"])
def test_a_subclass_of_the_autotuner_has_its_configurations_checked_and_built(file, write):
    write("tuner.py", OWN_TUNER)
    write("late.py", "def add(a, b):\n    import tuner\n    return tuner.add(a, b)")
    (run,) = kl.check("add", f"{file}:add", cases="n=9", device="cpu").runs
    assert (run.verdict, "BLOCK=8" in run.reason) == ("wrong", True), run.reason
    built = kl.compile("add", f"{file}:add", cases="n=9", target="sm_90")
    assert sorted((run.verdict, run.config["BLOCK"]) for run in built.runs) == [
        ("compiled", 8),
        ("compiled", 16),
    ]


def test_tuning_warns_that_a_configurations_hook_is_not_written_out(write):
    write("plain.py", OWN_TUNER)
    write("hooked.py", OWN_TUNER.replace("size})", "size}, pre_hook=len)"))
    for file in ("plain.py", "hooked.py"):
        result = kl.tune("add", f"{file}:add", cases="n=8", device="cpu", rounds=2)
        assert ("pre_hook" in str(result)) == (file == "hooked.py")


def test_configurations_behind_a_kept_kernel_are_said_to_be_unchecked(write):
    write("tuner.py", OWN_TUNER)
    result = kl.check("add", "tuner.py:add_and_keep", cases="n=9,10", device="cpu")
    assert result.status == 3
    for run in result.runs:
        assert (run.verdict, run.cause) == ("right", "interpreter")
        assert "not checked: BLOCK=8" in run.warnings[0]


def test_configurations_behind_flag_gems_libentry_are_checked(write):
    write("tuner.py", OWN_TUNER)
    libentry = """
        import torch, tuner

        class LibEntry:
            def __init__(self):
                self.kernel_cache = ({},)

            def add(self, a, b):
                out, cache = torch.empty_like(a), self.kernel_cache[0]
                if cache:
                    cache["kernel"][1, 1, 1](a, b, out, len(a), None)
                else:
                    cache["kernel"] = tuner.tuned[(1,)](a, b, out, len(a))
                return out
    """
    write("flag_gems/utils/libentry.py", libentry)
    write("gems.py", "from flag_gems.utils.libentry import LibEntry\nadd = LibEntry().add")
    fits, too_long = kl.check("add", "gems.py:add", cases="n=8,9", device="cpu").runs
    assert (fits.verdict, fits.cause, too_long.verdict) == ("right", None, "wrong")
    assert "BLOCK=8" in too_long.reason


def test_a_host_function_that_keeps_its_kernel_is_built_once(write):
    write("tuner.py", OWN_TUNER)
    (run,) = kl.compile("add", "tuner.py:add_and_keep", cases="n=9", target="sm_90").runs
    assert run.verdict == "compiled", run.reason
    assert "only the first of 2 configurations was built: BLOCK=16" in run.notes[0]
