import re
import signal
from pathlib import Path

import pytest

import kernellab as kl
from kernellab._formats.suites.kinds import files_under, kind_of
from kernellab._formats.suites.pairing import pair_up
from kernellab._session.session import Session

PROBLEM = """
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return {}

def get_inputs():
    return [torch.rand(2, 20_000)]
"""
SOLUTION = "class ModelNew(Model):\n    def forward(self, x):\n        return {}\n"


@pytest.fixture
def folders(write):
    write("level1/1_Relu.py", PROBLEM.format("x.relu()"))
    write("level1/2_Softmax.py", PROBLEM.format("x.softmax(1)"))
    write("level1/10_Tanh.py", PROBLEM.format("x.tanh()"))
    write("run/1_Relu.py", SOLUTION.format("x.clamp_min(0)"))
    write("run/level_1_problem_2_sample_0_kernel.py", SOLUTION.format("0 * x"))


def test_a_bad_file_or_a_crash_costs_only_its_pair(folders, write, cli):
    write("level1/3_Broken.py", PROBLEM.format("x.relu(("))
    write("run/3_Broken.py", SOLUTION.format("x"))
    write("run/1_Relu/dies.py", SOLUTION.format("__import__('os').abort()"))
    write("run/1_Relu/same.py", SOLUTION.format("x + 0"))
    write("run/99_Stray.py", SOLUTION.format("x"))
    done = cli("check", "level1", "run", "--json", "r.json", "--csv", "r.csv", "--no-strict")
    assert done.returncode == 1
    assert [(Path(run.impl).name, run.verdict) for run in kl.load("r.json").runs] == [
        ("99_Stray.py", "unsupported"),
        ("1_Relu.py", "right"),
        ("dies.py", "crashed"),
        ("same.py", "right"),
        ("level_1_problem_2_sample_0_kernel.py", "wrong"),
        ("3_Broken.py", "unsupported"),
    ]
    for said in (
        "level1/3_Broken.py:6",
        "It matches no problem",
        "Solutions: 6. 2 unsupported, 2 right, 1 crashed, 1 wrong.",
        "Failed here, but passed by the suite's own check: 1.",
        "Right only in the suite's own range of inputs: 1.",
        "Problems with no solution: 1.",
    ):
        assert said in done.stdout
    assert "suite_verdict" in Path("r.csv").read_text()


def test_bench_sums_up_the_speedups_of_what_is_right(folders):
    result = kl.bench("level1", "run", rounds=4)
    [speedup] = [run.speedup.value for run in result.runs if run.speedup and run.named]
    assert f"of the 1 that were timed: {speedup:.{3 if speedup < 10 else 1}f}× [" in repr(result)


def test_one_problem_takes_its_own_solutions_from_a_folder(folders):
    assert [run.impl for run in kl.check("level1/1_Relu.py", "run").runs] == ["run/1_Relu.py"]
    with pytest.raises(kl.UsageError, match="has no solution for"):
        kl.check("level1/10_Tanh.py", "run")


def test_a_bad_call_ends_the_batch_with_status_2(folders, cli):
    assert cli("check", "level1", "run", "--case", "n=1").returncode == 2
    assert "There is no file or folder rum" in cli("check", "level1", "rum").stderr


def test_an_interrupted_batch_keeps_what_was_finished(folders, cli, monkeypatch):
    run = Session._run_item

    def run_once(session, *arguments):
        monkeypatch.setattr(Session, "_run_item", lambda *_: signal.raise_signal(signal.SIGINT))
        return run(session, *arguments)

    monkeypatch.setattr(Session, "_run_item", run_once)
    assert cli("check", "level1", "run", "--json", "r.json").returncode == 130
    assert [run.impl for run in kl.load("r.json").runs] == ["run/1_Relu.py"]


def test_solutions_are_paired_by_name_number_level_or_folder(write):
    for name in ("level1/1_Relu.py", "level2/1_Conv.py", "level2/7_Pool.py"):
        write(f"p/{name}", PROBLEM.format("x"))
    write("p/sort_py/task.yml", "files: [{source: '@SUBMISSION@'}]")
    wanted = {
        "1_relu.PY": "1_Relu.py",
        "7_mine.py": "7_Pool.py",
        "level_2_problem_1_sample_3_kernel.py": "1_Conv.py",
        "level2/1_mine.py": "1_Conv.py",
        "7_Pool/v2.py": "7_Pool.py",
        "sort.py": "task.yml",
        "sort_py/fast/radix.py": "task.yml",
    }
    for name in (*wanted, "1_either.py", "level_3_problem_1_sample_0_kernel.py"):
        write(f"s/{name}", "def custom_kernel(): ..." if "sort" in name else "class ModelNew: ...")
    write("s/helper.py", "")
    problems = [(kind_of(path), path) for path in files_under(Path("p"))]
    pairing = pair_up(problems, list(files_under(Path("s"))))
    assert {str(s.relative_to("s")): p.name for (_, p), s in pairing.pairs} == wanted
    assert [why[:15] for why in pairing.strays.values()] == ["It matches both", "It matches no p"]


def test_the_manuals_example_runs(write):
    page = (Path(__file__).parents[3] / "docs/suites.md").read_text()
    *files, example = re.findall(r"```python\n(.*?)```", page, re.S)
    for text in files:
        write(text.split()[1], text)
    assert files
    exec(example, {})
