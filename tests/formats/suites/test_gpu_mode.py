import pytest

import kernellab as kl

TASK = """
files:
  - {"name": "submission.py", "source": "@SUBMISSION@"}
  - {"name": "task.py", "source": "task.py"}
  - {"name": "utils.py", "source": "../shared.py"}
  - {"name": "reference.py", "source": "reference.py"}
tests:
  - {"shape": [5, 33], "sign": "plus", "seed": 1}
benchmarks:
  - {"shape": [16, 64], "sign": "minus", "seed": 2}
"""

REFERENCE = """
import torch
from utils import matches

def generate_input(shape, sign, seed):
    generator = torch.Generator(device="cuda").manual_seed(seed)
    x = torch.rand(shape[::-1], device="cuda", generator=generator).T
    settings = {"gain": torch.rand(shape[1], device="cuda"), "factor": 1 if sign == "plus" else -1}
    return x, settings, torch.empty(shape, device="cuda")

def ref_kernel(data):
    x, settings, out = data
    return (x.abs() * settings["gain"]).double().cumsum(1) * settings["factor"]

def check_implementation(data, output):
    return matches(output, ref_kernel(data))
"""

SHARED = """
def matches(got, want):
    good = got.double().allclose(want, rtol={rtol}, atol=1e-6)
    return {answer}
"""

RIGHT = "(x.abs() * gain).cumsum(1) * factor"


@pytest.fixture
def task(write):
    def task(rtol=1e-5, answer='good, ""', **solutions):
        write("tasks/scan_py/task.yml", TASK)
        write("tasks/scan_py/task.py", "input_t = tuple\n")
        write("tasks/scan_py/reference.py", REFERENCE)
        write("tasks/shared.py", SHARED.format(rtol=rtol, answer=answer))
        for name, statement in solutions.items():
            write(
                f"{name}.py",
                f"""
                from task import input_t

                def custom_kernel(data: input_t):
                    x, settings, out = data
                    gain, factor = settings["gain"], settings["factor"]
                    assert x.stride(0) == 1
                    {statement}
                    return out
                """,
            )
        return [f"{name}.py" for name in solutions]

    return task


def test_check_covers_tests_and_benchmarks_and_bench_only_those(task, device):
    solutions = task(fills=f"out[...] = {RIGHT}")
    checked = kl.check("tasks/scan_py", solutions, strict=True, device=device)
    assert checked.ok, str(checked)
    assert [run.case for run in checked.runs] == [
        {"shape": "_5x33", "sign": "plus"},
        {"shape": "_16x64", "sign": "minus"},
    ]
    own, _ = kl.bench("tasks/scan_py/task.yml", solutions, rounds=4, device=device).runs
    assert own.case["shape"] == "_16x64"
    assert own.speedup
    assert own.bytes == 4 * (2 * 16 * 64 + 64)


@pytest.mark.parametrize("answer", ['good, ""', '"" if good else "mismatch"'])
def test_wrong_submissions_are_caught_under_either_form_of_check(task, answer):
    solutions = task(
        answer=answer,
        idle="pass",
        adds=f"out += {RIGHT}",
        spoils=f"out[...] = {RIGHT}; x.zero_()",
        no_abs=f"out[...] = {RIGHT.replace('.abs()', '')}",
    )
    result = kl.check("tasks/scan_py", solutions, cases="shape=_5x33 sign=plus", strict=True)
    assert [run.verdict for run in result.runs] == ["wrong"] * 4
    assert [run.suite_verdict for run in result.runs] == ["wrong", "wrong", "right", "right"]
    assert "Problem(" not in result.runs[2].reason


@pytest.mark.parametrize(("rtol", "verdict"), [(1e-5, "wrong"), (1e-2, "right")])
def test_the_tasks_own_tolerance_is_the_precision(task, rtol, verdict):
    solutions = task(rtol=rtol, half=f"out = ({RIGHT}).half()")
    [run] = kl.check("tasks/scan_py", solutions, cases="shape=_5x33 sign=plus").runs
    assert (run.verdict, run.suite_verdict) == (verdict, verdict)


def test_an_argument_that_the_lab_cannot_pass_is_named(task, write):
    solutions = task(idle="pass")
    write(
        "tasks/scan_py/reference.py", REFERENCE.replace('"factor": 1', '"cache": object(), "f": 1')
    )
    result = kl.check("tasks/scan_py", solutions)
    assert result.status == 3
    assert "'data_1_cache' is of type object" in result.runs[0].reason


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("../shared.py", "../gone.py", "task.yml:5: files.source: there is no file"),
        ("tests:", "multi_gpu: true\ntests:", "task.yml:7: multi_gpu: the lab runs on one card"),
        ('"sign": "plus"', '"sign": {}', "task.yml:8: tests.sign: expected a number"),
    ],
)
def test_a_bad_task_is_named_with_its_line(task, write, cli, old, new, said):
    solutions = task(idle="pass")
    write("tasks/scan_py/task.yml", TASK.replace(old, new))
    done = cli("check", "tasks/scan_py", *solutions)
    assert done.returncode == 2
    assert said in done.stderr


@pytest.mark.parametrize("text", ["", TASK.replace("@SUBMISSION@", "submission.py")], ids=len)
def test_a_task_with_no_submission_is_not_taken_for_a_project(write, text):
    with pytest.raises(kl.UsageError, match="must list the source @SUBMISSION@"):
        kl.check(str(write("task.yml", text)))
