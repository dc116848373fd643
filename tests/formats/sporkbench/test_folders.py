"""Source folders on the CPU, through the real exocc."""

import itertools
import json
import re
import runpy
from pathlib import Path

import pytest

import kernellab as kl
from kernellab._frontends.exo.record import generated_step
from kernellab._toolchains import exo

GEMV = "cpu:gemv_f32_f32_cpu"
FAULTY = """
    from __future__ import annotations
    from exo import instr, proc

    @proc
    def forgets_a_term(M: size, K: size, A: f32[M, K], x: f32[K], y: f32[M]):
        for m in seq(0, M):
            y[m] = 0.0
            for k in seq(0, K - 1):
                y[m] += A[m, k] * x[k]

    @proc
    def hides_a_limit(M: size, K: size, A: f32[M, K], x: f32[K], y: f32[M]):
        assert K <= 32
        for m in seq(0, M):
            y[m] = 0.0
            for k in seq(0, K):
                y[m] += A[m, k] * x[k]

    @instr("if ({K} > 32) __builtin_trap();")
    def fall(K: size):
        pass

    @proc
    def dies(M: size, K: size, A: f32[M, K], x: f32[K], y: f32[M]):
        fall(K)
        for m in seq(0, M):
            y[m] = 0.0
            for k in seq(0, K):
                y[m] += A[m, k] * x[k]
"""
OF_MAJORS = """
@proc
def {name}(K: size, N: size, L: size, M: size, C: f32[L, {C}], B: {ab}[L, {B}], A: {ab}[L, {A}]):
    for l in seq(0, L):
        for m in seq(0, M):
            for n in seq(0, N):
                C[l, {c}] = 0.0
                for k in seq(0, K):
                    left: f32
                    right: f32
                    left = A[l, {a}]
                    right = B[l, {b}]
                    C[l, {c}] += left * right
"""


def verdicts(result):
    return {(run.impl, run.case.get("K")): run.verdict for run in result.runs}


def test_a_folder_is_checked_timed_and_plotted(example, cli):
    results = example("cpu") / "bin/kernellab/results"
    done = cli("bench", "cpu", "--case", "m=n=k=16,32", "--rounds", 4, "--cache", "warm")
    assert done.returncode == 0, done.stdout
    runs = kl.load(results / "result.json").runs
    splits = [f"by_parts/K_split={n}" for n in (1, 2, 4)]
    procs = {"by_dots", "by_rows", "by_blocks", *splits, "one_sum", "many_sums"}
    assert {run.impl for run in runs} == {*procs, "torch"}
    assert all(len(run.samples_us) == 4 and run.baseline == "torch" for run in runs)
    assert sum(run.best for run in runs) == 4
    plots = json.loads((results / "data.json").read_text())
    names = ["L1_square_cpu_f32_f32_rrr", "gemv_cpu_f32_f32"]
    assert [plot["name"] for plot in plots] == names
    assert [sample["M"] for sample in plots[0]["samples"]] == [16, 32]
    assert sorted(path.stem for path in results.glob("*.png")) == names
    assert "best at each size" in (results / f"{names[0]}.svg").read_text()


def test_sizes_and_rounds_come_from_the_command_then_the_file_then_sporkbench(example):
    config = example("cpu") / "config.yaml"
    options = {"cache": "warm"}
    result = kl.bench(GEMV, "one_sum", **options)
    assert [(r.case["M"], len(r.samples_us)) for r in result.runs[::2]] == [
        (m, 100) for m in (128, 256, 512, 768)
    ]
    config.write_text("benchmarks: {sizes: [48], benchmark_iterations: 3, backends: [MANY_sums]}")
    first = kl.bench(GEMV, **options).runs[0]
    assert (first.impl, first.case, len(first.samples_us)) == ("many_sums", {"M": 48, "K": 48}, 3)
    first = kl.bench(GEMV, "one_sum", sizes=20, rounds=2, **options).runs[0]
    assert (first.impl, first.case, len(first.samples_us)) == ("one_sum", {"M": 20, "K": 20}, 2)


def test_every_combination_of_majors_is_right_with_a_batch(exocc, write):
    text, manifest = "from __future__ import annotations\nfrom exo import proc\n", []
    combinations = [(majors, "f32") for majors in itertools.product(["row", "col"], repeat=3)]
    for majors, ab in [*combinations, (("row", "column", "col"), "f16")]:
        name, words = f"of_{'_'.join(majors)}_{ab}", {}
        for tensor, axes, major in zip("ABC", ["MK", "KN", "MN"], majors, strict=True):
            words[tensor] = ", ".join(axes if major == "row" else axes[::-1])
            words[tensor.lower()] = words[tensor].lower()
        text += OF_MAJORS.format(name=name, ab=ab, **words)
        entry = {"algorithm": "gemm", "proc": name, "args": [*"KNLMCBA"]}
        entry |= {f"{tensor}_major": major for tensor, major in zip("ABC", majors, strict=True)}
        manifest.append({**entry, "A_type": ab, "B_type": ab})
    write("deep/er/exocc_Sm80_majors.py", text)
    write("deep/er/exocc_Sm80_majors.py.json", json.dumps(manifest))
    result = kl.check(".", cases="L=2 M=4 N=8 K=12")
    assert [run.verdict for run in result.runs] == ["right"] * 18  # With torch.
    assert len({run.problem for run in result.runs}) == 9


def test_each_fault_costs_one_verdict_and_the_sweep_finishes(exocc, write):
    write("exocc_faulty.py", FAULTY)
    write("exocc_broken.py", "from exo import proc\n\nraise ValueError('\\x1b[1mno schedule')\n")
    entry = {"algorithm": "gemv", "args": ["M", "K", "A", "x", "y"]}
    procs = ["forgets_a_term", "hides_a_limit", "dies"]
    write("exocc_faulty.py.json", json.dumps([{**entry, "proc": proc} for proc in procs]))
    result = kl.bench(".", cases="M=8 K=64,16", rounds=2, cache="warm")
    assert verdicts(result) == {
        ("exocc_broken.py", None): "crashed",
        **{("forgets_a_term", k): "wrong" for k in (64, 16)},
        ("hides_a_limit", 64): "unsupported",
        ("hides_a_limit", 16): "right",
        ("dies", 64): "crashed",
        ("dies", 16): "right",
        **{("torch", k): "right" for k in (64, 16)},
    }
    assert all(bool(run.time_us) == (run.verdict == "right") for run in result.runs)
    assert re.search(r"ValueError: no schedule.*exocc_broken.py:3", result.runs[0].reason, re.S)
    assert "K <= 32" in result.runs[2].reason
    assert result.status == 1
    plots = json.loads(Path("bin/kernellab/results/data.json").read_text())
    wrong = [s["kernels"][0] for s in plots[0]["samples"]]
    assert [(k["proc"], k["flops_samples"], k["flops_iqr"]) for k in wrong] == [
        ("forgets_a_term", [], 0)
    ] * 2


def test_a_run_in_which_only_the_baseline_ran_proves_nothing(example):
    manifest = example("cpu") / "exocc_gemv.py.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text())[1:]))
    result = kl.check(GEMV, cases="M=K=20")
    assert verdicts(result) == {("many_sums", 20): "unsupported", ("torch", 20): "right"}
    assert result.status == 3


def test_only_what_changed_is_built_again(example, started, exocc):
    root = example("cpu")

    def rebuilt():
        started.clear()
        assert kl.compile("cpu")
        return [name for name in started if name in (exocc.name, "g++")]

    assert rebuilt() == []
    by_hand = root / "exocc_gemv.py.json"
    by_hand.write_text(json.dumps(json.loads(by_hand.read_text())[:1]))
    assert rebuilt() == []
    assert "many_sums" not in str(kl.compile("cpu"))
    (root / "exocc_gemm.py.json").unlink()
    assert rebuilt() == [exocc.name]
    (root / "rows.txt").write_text("8")
    reading = '= int(open(__file__.replace("tiling.py", "") + "rows.txt").read())'
    (root / "tiling.py").write_text((root / "tiling.py").read_text().replace("= 4", reading))
    assert rebuilt() == [exocc.name, "g++"]
    assert verdicts(kl.check("cpu", "by_blocks", cases="M=N=K=12,16")) == {
        ("by_blocks", 12): "unsupported",
        ("by_blocks", 16): "right",
    }
    assert rebuilt() == []
    (root / "rows.txt").write_text("08")
    assert rebuilt() == [exocc.name]


def test_a_build_depends_on_all_that_its_source_read(exocc, write, monkeypatch, tmp_path):
    text = """
        import glob, os
        open(os.environ["DATA"] + "/size" + ".txt").read(), glob.glob(os.environ["DATA"] + "/*")
    """
    data, source = tmp_path / "data", tmp_path / "code" / "exocc_none.py"
    write(source, text)
    write(data / "size.txt", "4")
    monkeypatch.setenv("DATA", str(data))
    (out := tmp_path / "out").mkdir()
    step = generated_step(source, exo.generate(source, out, out), [])
    changes = [
        (lambda: write(data / "size.txt", "8"), lambda: write(data / "size.txt", "4")),
        (lambda: write(data / "more.txt", ""), (data / "more.txt").unlink),
        (lambda: monkeypatch.setenv("DATA", "other"), lambda: None),
    ]
    for change, undo in changes:
        assert step.holds(source, out, source.name)
        change()
        assert not step.holds(source, out, source.name)
        undo()


def test_a_build_depends_on_what_its_source_looked_for(exocc, write, monkeypatch, tmp_path):
    text = """
        import glob, importlib.util, os, pathlib
        here = pathlib.Path(__file__).parent
        os.path.exists(here / "a"), (here / "b").is_file(), os.access(here / "c", os.R_OK)
        os.path.isdir(here.parent / "d"), glob.glob(f"{here}/e"), os.path.lexists("f")
        importlib.util.find_spec("g"), os.path.getsize(here / "sized"), os.environ.copy().get("H")
        try:
            import tuned
        except ImportError:
            pass
        if not (here / "kept").exists():
            (here / "kept").write_text("made")
    """
    source, sized = write("code/exocc_none.py", text), write("code/sized", "1")
    (out := tmp_path / "out").mkdir()
    step = generated_step(source, exo.generate(source, out, out), [])

    def holds():
        return step.holds(source, out, source.name)

    write("code/unrelated", "")
    for name in ("code/a", "code/b", "code/c", "d", "code/e", "f", "code/g.py", "code/tuned.py"):
        assert holds()
        file = write(name, "")
        assert not holds(), name
        file.unlink()
    for file in (sized, source.with_name("kept")):
        was = file.read_text()
        file.write_text("other")
        assert not holds(), file
        file.write_text(was)
    for change in (lambda p: p.setenv("H", "1"), lambda p: p.setenv("PYTHONPATH", "out")):
        with monkeypatch.context() as patch:
            assert holds()
            change(patch)
            assert not holds()
    monkeypatch.chdir(out)
    assert not holds()


def test_a_source_that_starts_a_program_runs_each_time(example, started, exocc):
    tiling = example("cpu") / "tiling.py"
    asking = '= int(__import__("subprocess").check_output("cat rows.*", shell=True))'
    tiling.write_text(tiling.read_text().replace("= 4", asking))
    for rows, programs in (("4", [exocc.name]), ("8", [exocc.name, "g++"])):
        Path("rows.txt").write_text(rows)
        started.clear()
        assert kl.compile("cpu")
        assert [name for name in started if name in (exocc.name, "g++")] == programs


def test_a_compiled_folder_runs_where_there_is_no_compiler(example, started, monkeypatch):
    for record in example("cpu").rglob("build.json"):
        record.write_text(re.sub(r'"host": ".*"', '"host": "another"', record.read_text()))
    started.clear()
    monkeypatch.delenv("EXO_EXOCC", raising=False)
    monkeypatch.setenv("PATH", "")
    assert kl.check(GEMV, cases="M=K=16")
    assert not started


def test_the_chosen_compiler_is_used(example, write, monkeypatch):
    example("cpu")
    write("cxx", '#!/bin/sh\necho "error: I was chosen" >&2; exit 1').chmod(0o755)
    monkeypatch.setenv("EXO_CXX", "./cxx")
    assert ["I was chosen" in run.reason for run in kl.compile("cpu").runs] == [True, True]
    monkeypatch.setenv("EXO_CXX", "no-such-compiler")
    with pytest.raises(kl.UsageError, match="EXO_CXX=no-such-compiler is no program"):
        kl.compile("cpu")


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"args": ["M", "K", "A", "y", "x"]}, "args: the proc never writes to .* 'y'"),
        ({"args": ["K", "M", "A", "x", "y"]}, r"args: A would be stored as \[M, K\]"),
        ({"args": ["M", "A", "K", "x", "y"]}, "args: 'A' cannot be its 'int_fast32_t K'"),
        ({"A_type": "f16", "B_type": "f16"}, "A_type: it is f16, and the proc takes f32"),
        ({"proc": "one_sun"}, "proc: .*Did you mean 'one_sum'"),
    ],
)
def test_a_manifest_that_disagrees_with_the_header_is_refused(example, cli, change, said):
    manifest = example("cpu") / "exocc_gemv.py.json"
    first, second = json.loads(manifest.read_text())
    manifest.write_text(json.dumps([second, first | change]))
    done = cli("bench", "cpu")
    assert done.returncode == 2
    assert re.search(rf"cpu/exocc_gemv.py.json: entry 2 \(one_su.\): {said}", done.stderr)


def test_a_wrong_major_is_refused(example):
    manifest = example("cpu") / "exocc_gemm.py.json"
    manifest.write_text(manifest.read_text().replace('"B_major": "row"', '"B_major": "col"'))
    with pytest.raises(kl.UsageError, match=r"entry 1 \(by_dots\): B_major: B would be stored"):
        kl.check("cpu")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["bench", "cpu", "by_row"], "Did you mean 'by_rows'"),
        (["bench", "cpu:gemv"], "has no problem 'gemv'.*gemv_f32_f32_cpu"),
        (["bench", "cpu", "--dtype", "f16"], "The manifests set the types"),
        (["tune", "cpu", "by_rows"], "bench tries every proc"),
    ],
)
def test_a_bad_call_says_what_to_do(example, cli, arguments, said):
    example("cpu")
    done = cli(*arguments)
    assert done.returncode == 2
    assert re.search(said, done.stderr)


def test_the_manuals_example_runs_a_proc_beside_other_implementations(example, cli):
    Path("examples").mkdir()
    example("cpu").rename(Path("examples/cpu"))
    manual = (Path(__file__).parents[3] / "docs/exo.md").read_text()
    [code] = re.findall(r"```python\n(.*?)```", manual, re.S)
    exec(code.replace("examples/exo/", "examples/"), {})
    Path("mine.py").write_text(
        "import torch, kernellab as kl\n"
        'gemv = kl.Problem(torch.mv, "a:f32[k,m] x:f32[m] -> out:f32[k]")\n'
    )
    named = ["mine.py:gemv", "examples/cpu/exocc_gemv.py:many_sums", "--case", "k=8 m=32,20"]
    done = cli("check", *named, "--args", "m, k, out, x, a")
    assert done.returncode == 3, done.stdout
    assert "The proc asserts K % 16 == 0" in done.stdout
    # Its M is the problem's k: the shapes decide, not the names.
    named[1] = "examples/cpu/exocc_gemv.py:one_sum"
    assert cli("check", *named).returncode == 0
    done = cli("check", *named, "--args", "m, m, a, x, out")
    assert (done.returncode, "'A' would be [32, 32]" in done.stderr) == (2, True)


def test_the_script_for_nvbench_names_the_same_kernels_and_cases(example, cli):
    example("cpu")
    arguments = [GEMV, "many_sums", "--case", "M=K=16,20", "--out", "scripts/run.py"]
    assert cli("export", "nvbench", *arguments).returncode == 0
    # nvbench needs a GPU. What the script asks of the lab does not.
    Path("scripts/head.py").write_text(
        Path("scripts/run.py").read_text().replace("from cuda import bench", "")
    )
    script = runpy.run_path("scripts/head.py")
    assert script["HOME"] == ".."
    calls = kl.calls(script["PROBLEM"], *script["IMPLS"], **script["OPTIONS"])
    assert [(call.run.impl, call.run.case["K"], call.run.verdict) for call in calls] == [
        *[("many_sums", 16, "right"), ("torch", 16, "right")],
        *[("many_sums", 20, "unsupported"), ("torch", 20, "right")],
    ]
    with calls[0].ready() as launch:
        a, x, y = launch.args[-3:]
        y.zero_()
        launch()
        assert y.allclose(a @ x, atol=1e-5)
    with pytest.raises(kl.Unsupported, match="K % 16 == 0"), calls[2].ready():
        pass
