import pytest
import torch
from msgspec.structs import replace

import kernellab as kl
from kernellab._check import reference
from kernellab._formats import claimed
from kernellab._jobs.records import PlanJob, Update
from kernellab._jobs.runner import JobRunner
from kernellab._model.options import Options
from kernellab._session.items import WorkItem

PROBLEM = """
import torch
from torch import nn
from torch.nn import functional as F

class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layers = nn.Sequential({layers})

    def forward(self, {names}):
        return {result}

width = 16

def get_inputs():
    return [{inputs}]

def get_init_inputs():
    return [width]
"""

SOLUTION = """
{top}

class ModelNew(Model):
    def forward(self, {names}):
        return {result}
"""

IN_TF32 = """
def cut(x):
    return (x.detach().view(torch.int32) & -8192).view(torch.float32)

def convolve(x, conv):
    return F.conv2d(cut(x), cut(conv.weight), conv.bias)
"""


@pytest.fixture
def pose(write):
    """Writes p.py, and a solution for each keyword."""

    def pose(result, inputs="torch.rand(32, width)", layers="", names="x", top="", **solutions):
        write("p.py", PROBLEM.format(result=result, inputs=inputs, layers=layers, names=names))
        for name, own in solutions.items():
            write(f"{name}.py", SOLUTION.format(result=own, names=names, top=top))
        return [f"{name}.py" for name in solutions]

    return pose


def verdicts(result):
    return [(run.verdict, run.suite_verdict) for run in result.runs]


def test_zeros_for_a_long_softmax_are_wrong_though_the_suite_passes_them(pose, cli, device):
    pose("x.softmax(-1)", "torch.rand(2, 40_000)", zeros="torch.zeros_like(x)")
    done = cli("check", "p.py", "zeros.py", "p.py", "--device", device, "--json", "r.json")
    assert done.returncode == 1
    assert "suite says" in done.stdout
    assert "KernelBench's own check passes it." in done.stdout
    assert verdicts(kl.load("r.json")) == [("wrong", "right"), ("right", "right")]


def test_identity_for_relu_is_wrong_and_a_warning_when_not_strict(pose, cli, device):
    pose("x.relu()", same="x.clone()")
    lenient = cli("check", "p.py", "same.py", "--device", device, "--no-strict")
    assert lenient.returncode == 0
    assert "right (IN RANGE ONLY)" in lenient.stdout
    assert "FAILS outside KernelBench's own range of inputs" in lenient.stdout
    strict = cli("check", "p.py", "same.py", "--device", device)
    assert strict.returncode == 1
    assert "It fails outside KernelBench's own range" in strict.stdout


def test_weights_that_start_as_constants_are_drawn(pose, write, device):
    solutions = pose(
        "self.layers(x)",
        "torch.rand(4, 8)",
        "nn.LayerNorm(8)",
        ignores="nn.functional.layer_norm(x, (8,))",
        no_bias="nn.functional.layer_norm(x, (8,), self.layers[0].weight)",
    )
    write(
        "own_names.py",
        """
        import torch
        from torch import nn

        class ModelNew(nn.Module):
            def __init__(self, *_):
                super().__init__()
                self.shift = nn.Parameter(torch.zeros(1, 8))
                self.gain = nn.Parameter(torch.empty(8))
                nn.init.constant_(self.gain, 1)
                self.register_buffer("twice", 2 * self.gain.detach())

            def forward(self, x):
                return nn.functional.layer_norm(x, (8,)) * self.twice / 2 + self.shift
        """,
    )
    result = kl.check("p.py", ["p.py", "own_names.py", *solutions], device=device)
    assert [run.verdict for run in result.runs] == ["right", "right", "wrong", "wrong"]
    assert {run.suite_verdict for run in result.runs} == {"right"}
    assert kl.check("p.py", solutions, strict=False, device=device)


def test_weights_match_and_a_convolution_may_use_tf32(pose, device):
    solutions = pose(
        "self.layers(x)",
        "torch.rand(4, 3, 12, 12)",
        "nn.Conv2d(3, width, 3), nn.BatchNorm2d(width)",
        top=IN_TF32,
        tf32="self.layers[1](convolve(x, self.layers[0]))",
        running_statistics="self.layers.eval()(x)",
    )
    result = kl.check("p.py", ["p.py", *solutions], strict=True, device=device)
    assert [run.verdict for run in result.runs] == ["right", "right", "wrong"]
    assert result.runs[1].suite_verdict == "wrong"
    assert "KernelBench's own check refuses it" in result.runs[1].warnings[0]


def test_tf32_is_no_excuse_where_nothing_is_convolved(pose):
    solutions = pose("x.exp()", top=IN_TF32, coarse="cut(x.exp())", near="x.exp() * 1.00005")
    assert [run.verdict for run in kl.check("p.py", solutions).runs] == ["wrong", "right"]


@pytest.mark.parametrize("in_pieces", [False, True])
def test_cut_weights_pass_where_few_results_are_not_zero(pose, monkeypatch, in_pieces):
    solutions = pose(
        "(self.layers(x) + 0.5).clamp_max(0)",
        "torch.rand(16, 8, 20, 20)",
        "nn.Conv2d(8, width, 3)",
        top=IN_TF32,
        tf32="(convolve(x, self.layers[0]) + 0.5).clamp_max(0)",
        off="(self.layers(x) + 0.51).clamp_max(0)",
    )
    if in_pieces:  # As for gigabytes, where float64 does not fit.
        monkeypatch.setattr(reference, "_FLOAT64", reference.IN_PIECES)
    runner, events, options = JobRunner(lambda step: None), [], Options(device="cpu")
    ref = claimed(WorkItem("p.py", solutions, options)).ref()
    runner.execute(PlanJob("check", ref, options), events.append)
    runner.execute(replace(events[0].jobs[0], ref=ref), events.append)
    runs = list({e.index: e.state.run for e in events if isinstance(e, Update)}.values())
    assert [run.verdict for run in runs] == ["right", "wrong"]
    assert ("in pieces" in runs[0].checked_against) == in_pieces


def test_dropout_may_draw_other_numbers_but_must_drop_as_many(pose, device):
    solutions = pose(
        "self.layers(x)",
        "torch.rand(128, width)",
        "nn.Linear(width, 32), nn.Dropout(0.25)",
        own_mask="(y := self.layers[0](x)) * (torch.rand_like(y) > 0.25) / 0.75",
        none="self.layers[0](x)",
        half="F.dropout(self.layers[0](x), 0.5)",
        unscaled="self.layers(x) * 0.75",
    )
    result = kl.check("p.py", ["p.py", *solutions], strict=True, device=device)
    assert [run.verdict for run in result.runs] == ["right", "right", "wrong", "wrong", "wrong"]
    assert any("is random" in note for note in result.runs[1].notes)


def test_other_inputs_keep_indices_structure_and_domains(pose):
    solutions = pose(
        "F.cross_entropy(a @ a + p.log(), target) * s + positive.sqrt().mean()",
        "torch.rand(16, 16).triu(), torch.rand(16, 16).softmax(-1), torch.randint(0, 16, (16,)), "
        "torch.empty(9).uniform_(1, 2), 2.5",
        names="a, p, target, positive, s",
        relies_on_them="F.cross_entropy((a @ a).triu() + p.abs().log(), target) * s"
        " + positive.clamp_min(1).sqrt().mean()",
    )
    [run] = kl.check("p.py", solutions, strict=True).runs
    assert (run.verdict, run.warnings) == ("right", [])


def test_inputs_on_which_the_reference_gives_nan_are_not_tried(pose):
    solutions = pose("x.sqrt()", guarded="x.abs().sqrt()")
    assert kl.check("p.py", solutions, strict=True)


def test_a_constant_problem_earns_a_warning(pose):
    pose("x.amax(1, keepdim=True) - x.amax(1, keepdim=True).mean(1, keepdim=True)")
    assert "proves nothing" in kl.check("p.py", "p.py").runs[0].warnings[0]


def test_a_model_with_a_memory_is_unsupported(pose):
    pose("self.layers[0].bias.add_(1) + x", layers="nn.Linear(1, width)")
    result = kl.check("p.py", "p.py")
    assert result.status == 3
    assert "keeps state" in result.runs[0].reason


def test_bench_counts_weights_and_products_in_the_type_asked_for(pose):
    pose("self.layers(x)", layers="nn.Linear(width, 8, bias=False)")
    own, baseline = kl.bench("p.py", "p.py", dtype="bf16", rounds=4).runs
    assert (own.dtype, own.flops) == ("bf16", 2 * 32 * 16 * 8)
    assert own.bytes == 2 * (32 * 16 + 16 * 8 + 32 * 8)
    assert own.speedup
    assert (own.baseline, baseline.impl) == ("reference", "reference")


def test_a_triton_solution_runs_from_its_file(pose, write, device):
    pose("2 * x")
    write(
        "doubling.py",
        """
        import torch, triton, triton.language as tl

        @triton.jit
        def kernel(x, y, n):
            at = tl.program_id(0) * 256 + tl.arange(0, 256)
            tl.store(y + at, 2 * tl.load(x + at, at < n), at < n)

        class ModelNew(torch.nn.Module):
            def __init__(self, width):
                super().__init__()

            def forward(self, x):
                assert x.is_cuda
                y = torch.empty_like(x)
                kernel[(triton.cdiv(x.numel(), 256),)](x, y, x.numel())
                return y
        """,
    )
    assert verdicts(kl.check("p.py", "doubling.py", device=device)) == [("right", "right")]
    [build] = kl.compile("p.py", "doubling.py", target="sm_90").builds
    assert [binary.name for binary in build.binaries] == ["kernel"]


def test_a_solution_that_does_not_load_costs_only_its_verdict(pose, write):
    pose("x.relu()")
    write("syntax.py", "class ModelNew(:\n")
    write("unnamed.py", "class Fast: pass\n")
    write("library.py", "import no_such_library\nModelNew = Model\n")
    result = kl.check("p.py", ["syntax.py", "unnamed.py", "library.py", torch.relu])
    assert [run.verdict for run in result.runs] == ["crashed", "crashed", "unsupported", "right"]
    assert "syntax.py:1" in result.runs[0].reason
    assert "has no 'ModelNew'" in result.runs[1].reason


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_without_a_gpu_gigabytes_and_cuda_sources_are_not_tried(pose, write):
    pose("x.relu()", "torch.rand(2**20, 2**20)")
    assert "this case is large" in kl.check("p.py", "p.py").runs[0].reason
    pose("x.relu()")
    write("inline.py", "raise SystemExit('__global__ void relu() {}')")
    assert kl.check("p.py", "inline.py").runs[0].verdict == "unsupported"


@pytest.mark.parametrize(
    ("inputs", "arguments", "said"),
    [
        ("torch.rand(height)", ["p.py"], "p.py:17: return [torch.rand(height)]"),
        ("torch.rand(4)", ["absent.py"], "There is no file absent.py"),
        ("torch.rand(4)", ["p.py", "--backward"], "Leave out --backward"),
        ("torch.rand(4)", ["p.py", "--dtype", "i8"], "KernelBench has no i8"),
    ],
)
def test_a_bad_problem_or_call_is_named(pose, cli, inputs, arguments, said):
    pose("x.relu()", inputs)
    done = cli("check", "p.py", *arguments)
    assert done.returncode == 2
    assert said in done.stderr


@pytest.mark.parametrize(
    ("second", "result", "dtype", "expected"),
    [
        ("torch.rand(32, width) > 0.5", "x * y", "f32", "float32"),
        ("torch.randint(0, 3, (32, width))", "x * y", "f16", "float16"),
        ("torch.randint(3000, 9000, (32, width))", "x * (y % 2)", "f16", "int64"),
        ("torch.randint(0, 32, (5,))", "x[y]", "f32", "int64"),
    ],
    ids=["mask", "small", "would round", "indices"],
)
def test_other_inputs_are_cast_as_the_harness_casts_them_while_they_stay_exact(
    pose, second, result, dtype, expected
):
    typed = f"{result} if y.dtype == torch.{expected} else x * 0"
    solutions = pose(result, f"torch.rand(32, width), {second}", names="x, y", typed=typed)
    assert kl.check("p.py", solutions, dtype=dtype).ok


OWN_NORM = """
class ModelNew(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))
        {state}

    def forward(self, x):
        return F.batch_norm(x, {statistics}, self.weight, self.bias, True)
"""


def test_running_statistics_are_judged_under_any_name(pose, write, device):
    def with_(mean, var, momentum=0.1):
        weights = "self.layers[0].weight, self.layers[0].bias"
        return f"F.batch_norm(x, {mean}, {var}, {weights}, True, {momentum})"

    mean, var = "self.layers[0].running_mean", "self.layers[0].running_var"
    named = pose(
        "self.layers(x)",
        layers="nn.BatchNorm1d(width)",
        functional=with_(mean, var),
        skips=with_(None, None),
        faster=with_(mean, var, 0.2),
        forgets=with_(f"{mean}.zero_()", var),
    )
    own = {
        "renamed": (
            "self.register_buffer('v', torch.ones(1, width)); self.m = nn.Buffer(0 * self.v)",
            "self.m[0], self.v[0]",
        ),
        "none": ("", "None, None"),
        "packed": (
            "self.register_buffer('both', torch.arange(2.0)[:, None].repeat(1, width))",
            "*self.both",
        ),
    }
    for name, (state, statistics) in own.items():
        named.append(write(f"{name}.py", OWN_NORM.format(state=state, statistics=statistics)).name)
    runs = kl.check("p.py", ["p.py", *named], device=device).runs
    wanted = ["right", "right", "wrong", "wrong", "wrong", "right", "unchecked", "unchecked"]
    assert [run.verdict for run in runs] == wanted
    assert "running_mean" in runs[2].reason
    assert "KernelBench's own check passes it." in runs[2].reason
    assert kl.check("p.py", "none.py", device=device).status == 3
    lenient = kl.check("p.py", ["skips.py", "none.py"], strict=False, device=device)
    assert (lenient.status, [run.in_range_only for run in lenient.runs]) == (0, [True, True])


def test_dropout_behind_a_norm_does_not_excuse_its_statistics(pose):
    skips = "self.layers[1](F.batch_norm(x, None, None, *self.layers[0].parameters(), True))"
    named = pose("self.layers(x)", layers="nn.BatchNorm1d(width), nn.Dropout()", skips=skips)
    (run,) = kl.check("p.py", named).runs
    assert (run.verdict, "running_mean" in run.reason) == ("wrong", True)


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_a_model_with_dropout_around_its_norms_is_right_against_itself(pose, dtype, device):
    norms = "nn.BatchNorm1d(width, momentum=None), nn.Dropout(), nn.BatchNorm1d(width)"
    pose("self.layers(x)", layers=f"nn.Linear(width, width), {norms}")
    result = kl.bench("p.py", "p.py", dtype=dtype, rounds=2, device=device)
    assert (result.status, {run.verdict for run in result.runs}) == (0, {"right"})
