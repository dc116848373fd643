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
        ("tests:", "multi_gpu: some\ntests:", "task.yml:7: multi_gpu: write true or false"),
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


@pytest.mark.parametrize(
    ("name", "old", "new", "said"),
    [
        ("task.yml", "tests:", "multi_gpu: true\ntests:", "several GPUs"),
        ("reference.py", "import torch", "import torch, their_library", "imports their_library"),
        ("reference.py", "def ref_kernel", "def forward", "has no ref_kernel"),
    ],
)
def test_what_a_task_needs_and_the_lab_lacks_is_named(task, write, name, old, new, said):
    solutions = task(idle="pass")
    write(f"tasks/scan_py/{name}", (TASK if name == "task.yml" else REFERENCE).replace(old, new))
    result = kl.check("tasks/scan_py", solutions)
    assert (result.status, result.runs[0].verdict) == (3, "unsupported")
    assert said in result.runs[0].reason


@pytest.fixture
def own_task(write):
    """The verdicts of submissions that return these, on one case of n=24."""

    def own_task(reference, *returned, rows='  - {"n": 24}'):
        files = "\n".join(line for line in TASK.splitlines()[:6] if "task.py" not in line)
        write("own/task.yml", f"{files}\nmulti_gpu: false\ntests:\n{rows}\n")
        write("shared.py", "")
        write("own/reference.py", reference)
        names = [
            str(write(f"s{at}.py", f"import torch\ndef custom_kernel(data):\n    {body}\n"))
            for at, body in enumerate(returned)
        ]
        return [run.verdict for run in kl.check("own", names).runs]

    return own_task


EIGH = """
import torch

def generate_input(n, shift=0.0):
    x = torch.randn(n, n, device="cuda")
    return x + x.T + shift

def ref_kernel(data):
    return tuple(torch.linalg.eigh(data))

def check_implementation(data, output):
    values, vectors = output
    close = lambda a, b: (a - b).norm() <= 1e-4 * b.norm()
    good = close(vectors * values @ vectors.T, data)
    return good and close(vectors.T @ vectors, torch.eye(len(data), device=data.device)), ""
"""


def test_a_tasks_own_check_decides_among_several_right_answers(own_task):
    solve = "w, v = torch.linalg.eigh(data); return "
    answers = [solve + "w, -v", solve + "w.flip(0), v.flip(1)", solve + "w, v.flip(1)"]
    assert own_task(EIGH, *answers) == ["right", "right", "wrong"]


def test_a_row_may_leave_out_what_the_generator_has_a_default_for(own_task):
    rows = '  - {"n": 24}\n  - {"n": 8, "shift": 2.0}'
    assert own_task(EIGH, "return tuple(torch.linalg.eigh(data))", rows=rows) == ["right"] * 2
    (run,) = kl.check("own", "s0.py", cases="n=5").runs
    assert (run.verdict, run.case) == ("right", {"n": 5, "shift": 0.0})


def test_a_check_that_is_merely_loose_decides_nothing(own_task):
    reference = """
        import torch
        generate_input = lambda n: torch.randn(n, 4096, device="cuda")
        ref_kernel = lambda data: data.softmax(1)
        check_implementation = lambda data, got: (got.allclose(ref_kernel(data), atol=1.1), "")
        """
    assert own_task(reference, "return torch.zeros_like(data)") == ["wrong"]


def test_an_object_that_holds_tensors_is_passed_afresh_to_each_call(own_task):
    reference = """
        import torch

        class Cache(torch.nn.Module):
            def __init__(self, n):
                super().__init__()
                self.register_buffer("rows", torch.randn(4, n, device="cuda"))
                self.used = 2

            def forward(self, row):
                self.rows[self.used] = row
                self.used += 1
                return self.rows[: self.used]

        generate_input = lambda n: (torch.randn(n, device="cuda"), Cache(n))
        ref_kernel = lambda data: data[1](data[0]).sum(0)
        check_implementation = lambda data, got: (got.allclose(ref_kernel(data)), "")
        """
    total = "return data[1].rows[:2].sum(0) + data[0]"
    answers = {
        f"data[1].rows[2] = data[0]; data[1].used = 3; {total}": "right",
        "return data[1](data[0]).sum(0)": "right",
        "return data[1].rows.sum(0) + data[0]": "wrong",
        total: "wrong",
        f"data[1].rows[2] = data[0]; {total}": "wrong",
        f"data[1].rows[3] = data[0]; data[1].used = 3; {total}": "wrong",
    }
    assert own_task(reference, *answers) == list(answers.values())
    (run,) = kl.check("own", "s3.py", strict=False).runs
    assert (run.verdict, run.in_range_only) == ("right", True)
    assert "updates Cache.rows" in run.warnings[0]


def test_a_cache_that_grows_in_an_object_is_judged_and_a_table_there_is_not(own_task):
    reference = """
        import torch, types

        def generate_input(n):
            cache = types.SimpleNamespace(keys=[torch.randn(2, n, device="cuda")])
            return torch.randn(n, device="cuda"), cache, types.SimpleNamespace(table=None)

        def ref_kernel(data):
            x, cache, rope = data
            if rope.table is None:
                rope.table = torch.ones_like(x)
            {update}
            return x * rope.table

        check_implementation = lambda data, got: (got.allclose(data[0]), "")
        """
    grow = "data[1].keys[0] = torch.cat([data[1].keys[0], data[0][None]])"
    answers = f"{grow}; return data[0] + 0", "return data[0] + 0"
    assert own_task(reference.format(update=grow), *answers) == ["right", "wrong"]
    assert own_task(reference.format(update=""), answers[1]) == ["right"]


FP4_REFERENCE = """
import torch

def generate_input(shape, sign, seed):
    a = torch.randint(256, (2, 128, 64), dtype=torch.uint8, device="cuda")
    scales = torch.randint(1, 4, (2, 128, 8), device="cuda").to(torch.float8_e4m3fn)
    return a.view(torch.float4_e2m1fn_x2), scales, torch.randn(128, 128, device="cuda").half()

def ref_kernel(data):
    a, scales, _ = data
    tiled = scales.view(2, 4, 32, 2, 4).permute(0, 3, 2, 1, 4).flatten(1)
    return torch._scaled_mm(a[0], a[1].T, tiled[0], tiled[1], out_dtype=torch.float16)

def check_implementation(data, output):
    return output.allclose(ref_kernel(data), rtol=1e-3, atol=1e-3), ""
"""

FP4_SOLUTION = """
import torch

def custom_kernel(data):
    codes, scales, out = data[0].view(torch.uint8).long(), data[1].float(), data[2]
    sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device=out.device)
    values = torch.cat([sizes, -sizes])[torch.stack([codes & 15, codes >> 4], -1).flatten(-2)]
    a, b = values * scales{}.repeat_interleave(16, -1)
    return out.copy_(a @ b.T)
"""


def test_an_fp4_product_is_checked_on_any_device(task, write, device):
    task()
    write("tasks/scan_py/reference.py", FP4_REFERENCE)
    write("right.py", FP4_SOLUTION.format(""))
    write("shifted.py", FP4_SOLUTION.format(".roll(1, -1)"))
    case = "shape=_5x33 sign=plus"
    runs = kl.check("tasks/scan_py", ["right.py", "shifted.py"], cases=case, device=device).runs
    assert [(run.verdict, run.suite_verdict) for run in runs] == [("right",) * 2, ("wrong",) * 2]
    assert runs[0].checked_against == "the reference in float64"


def test_torchs_own_fp4_product_needs_a_gpu(task, write):
    task()
    write("tasks/scan_py/reference.py", FP4_REFERENCE)
    write("vendors.py", FP4_REFERENCE.replace("ref_kernel", "custom_kernel"))
    case = "shape=_5x33 sign=plus"
    (run,) = kl.check("tasks/scan_py", "vendors.py", cases=case, device="cpu").runs
    assert (run.verdict, run.cause) == ("unsupported", "needs-gpu"), run.reason
