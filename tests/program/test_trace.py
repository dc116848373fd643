import json
import math
import random
import runpy
from types import SimpleNamespace

import pytest
import torch

import kernellab as kl
from kernellab._program.attribution import attribute
from kernellab._runtimes.protocols import Sample


def rows(step, **options):
    found = kl.trace(step, rounds=2, **options)
    assert sum(each.time_us for each in found.operations) == pytest.approx(found.busy_us)
    assert found.idle_us >= 0
    return {(each.name, each.backward): each for each in found.operations}


def test_a_hand_written_norm_is_one_row_and_a_layer_is_several(program, device):
    found = rows(program(device=device).generate)
    names = {name.removeprefix("Norm.") for name, _ in found}
    assert names == {"forward", "rotate", "linear", "silu", "add", "embedding"}
    norm = next(row for row in found.values() if row.name.endswith("forward"))
    assert (norm.kind, norm.count) == ("function", 4)
    by_shape = {calls.operands[0].shape: calls for calls in norm.calls}
    assert by_shape[3, 20, 32].bytes == 2 * 4 * (2 * 3 * 20 * 32 + 32)
    assert [operand.name for operand in by_shape[3, 1, 32].operands] == ["x", "weight"]
    linear = found["linear", False]
    assert linear.target == "torch.nn.functional.linear"
    assert sum(calls.flops for calls in linear.calls) == 4 * 2 * 3 * 21 * 32 * 48
    assert 0 <= linear.saving_us < linear.time_us


def test_a_lookup_counts_the_rows_that_it_reads(program):
    step = program("""
        table = torch.randn(10_000, 32)
        step = lambda: F.embedding(tokens, table)
    """).step
    assert rows(step)["embedding", False].calls[0].bytes == 60 * 8 + 2 * 60 * 32 * 4


def test_each_backward_pass_belongs_to_its_forward_call(program, device):
    found = rows(program(device=device).train)
    assert found["rotate", True].count == found["rotate", False].count == 2
    forward, backward = (sum(c.flops for c in found["linear", b].calls) for b in (False, True))
    assert backward == 2 * forward
    assert found["Adam.step", False].count == 1


def test_recomputation_is_a_row_of_its_own(program):
    step = program("""
        from torch.utils.checkpoint import checkpoint
        def step():
            checkpoint(model[1], model[0](tokens), use_reentrant=False).sum().backward()
    """).step
    found = rows(step)
    assert sum(calls.flops for calls in found["recomputation", True].calls) > 0
    assert sum(calls.flops for calls in found["linear", True].calls) == 2 * 2 * 2 * 60 * 32 * 48


def test_causal_attention_counts_the_pairs_that_it_sees(program):
    step = program("""
        q = torch.randn(2, 3, 16, 8)
        step = lambda: F.scaled_dot_product_attention(q, q, q, is_causal=True)
    """).step
    [calls] = rows(step)["scaled_dot_product_attention", False].calls
    assert calls.flops == 2 * 3 * (16 * 17 // 2) * 2 * (8 + 8)


def test_training_is_left_as_after_one_step(program, device):
    traced = program(device=device)
    rows(traced.train)
    plain = program(device=device)
    plain.train()
    for module in (traced, plain):
        module.train()
    torch.testing.assert_close(traced.model.state_dict(), plain.model.state_dict())


def test_kernels_and_custom_operators_are_rows(write, cli, device):
    write(
        "model.py",
        f"""
        import torch, triton, triton.language as tl

        @triton.jit
        def twice_kernel(x, y):
            tl.store(y + tl.arange(0, 64), 2 * tl.load(x + tl.arange(0, 64)))

        def twice(x):
            twice_kernel[(1,)](x, y := torch.empty_like(x))
            return y

        class Twice(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return twice(x)

            @staticmethod
            def backward(ctx, gradient):
                return twice(gradient.contiguous())

        @torch.library.custom_op("traced::shifted", mutates_args=())
        def shifted(x: torch.Tensor) -> torch.Tensor:
            return (x + 1).relu()

        x = torch.randn(64, device="{device}", requires_grad=True)
        def step():
            twice_kernel[(1,)](shifted(x.detach()), torch.empty(64, device="{device}"))
            torch.autograd.grad(Twice.apply(x).sum(), x)
        """,
    )
    done = cli("trace", "model.py:step", "--rounds", 2, "--json", "-")
    found = json.loads(done.stdout)["operations"]
    kinds = {(o["name"].removeprefix("Twice."), o["backward"]): o["kind"] for o in found}
    assert kinds == {
        ("shifted", False): "custom operator",
        ("twice_kernel", False): "kernel",
        ("forward", False): "function",
        ("forward", True): "function",
        ("sum", False): "operator",
    } | {key: kind for key, kind in kinds.items() if key[0] == "grad"}
    kernel = next(each for each in found if each["kind"] == "kernel")
    assert kernel["calls"][0]["bytes"] == 2 * 64 * 4


def launch(*parts):
    return SimpleNamespace(name="", timed=Sample(0, 0, parts), time_us=0.0)


def test_a_kernel_that_no_operation_ran_keeps_its_own_time():
    small, large = launch(("gemm", 1.0)), launch(("gemm", 3.0), ("add", 1.0))
    step = Sample(20, 20, [("gemm", 2.0), ("gemm", 6.0), ("add", 2.0), ("add", 2.0), ("mine", 8.0)])
    unseen = attribute([[small, large]], [step] * 3, 30)
    assert (small.time_us, large.time_us) == pytest.approx((2, 8))
    assert {part.name: part.time_us for part in unseen} == pytest.approx({"add": 2, "mine": 8})


@pytest.mark.parametrize("seed", range(20))
def test_the_rows_add_up_to_the_time_that_the_device_is_busy(seed):
    draw = random.Random(seed)

    def parts(most):
        return [(draw.choice("abcdef"), draw.uniform(1, 9)) for _ in range(draw.randint(1, most))]

    launches, whole = [launch(*parts(3)) for _ in range(6)], parts(20)
    busy_us = sum(time for _, time in whole) * draw.uniform(0.7, 1)
    unseen = attribute([launches], [Sample(busy_us, busy_us, whole)] * 2, math.inf)
    assert sum(each.time_us for each in (*launches, *unseen)) == pytest.approx(busy_us)


def test_the_problems_compute_what_the_model_does(program, tmp_path):
    module = program(dtype=torch.bfloat16)
    found = rows(module.generate, out=tmp_path / "hot")
    norm = next(row for row in found.values() if row.name.endswith("forward"))
    problems = {p.stem: runpy.run_path(p)["PROBLEM"] for p in tmp_path.glob("hot/problems/*.py")}
    x, own = torch.randn(3, 20, 32).bfloat16(), module.model[1].norm
    assert torch.equal(problems[norm.problem].reference(x, own.weight, 1e-5), own(x))
    assert torch.equal(problems["rotate"].reference(x), module.rotate(x))
    assert not any(problem.mutates for problem in problems.values())
    assert sum(problems["linear"].counts) == 8
    assert {path.suffix for path in tmp_path.glob("hot/**/*.*")} == {".py", ".yaml"}


def test_bench_takes_the_project_and_weights_its_cases(program, tmp_path, cli):
    rows(program().generate, out=tmp_path / "hot")
    done = cli("bench", tmp_path / "hot", "-k", "linear", "--rounds", 2, "--json", tmp_path / "r")
    runs = kl.load(tmp_path / "r").runs
    assert (done.returncode, [run.count for run in runs]) == (0, [2] * 4)
    total_us = sum(2 * run.time_us.value for run in runs)
    assert done.stdout.splitlines()[-1].split()[:4] == ["linear", "f32", "8", "torch"]
    assert float(done.stdout.split()[-3].replace(",", "")) in (
        pytest.approx(total_us, rel=0.01),
        pytest.approx(total_us / 1e3, rel=0.01),
    )


def test_values_are_saved_when_asked_for(program, tmp_path):
    module = program("step = lambda: model[0](tokens)")
    rows(module.step, out=tmp_path / "hot", values=True)

    def only_on_them(x, weight, tokens=module.tokens):
        assert torch.equal(x, tokens)
        return weight[x]

    problem = runpy.run_path(path := tmp_path / "hot/problems/embedding.py")["PROBLEM"]
    [run] = kl.check(f"{path}:PROBLEM", only_on_them, cases=problem.cases, device="cpu").runs
    assert run.verdict == "right", run.reason


def test_what_depends_on_values_is_not_written(program, tmp_path):
    step = program("""
        def normalised(x):
            return x / float(x.max()) + 1
        step = torch.no_grad()(lambda: normalised(model[0](tokens)))
    """).step
    found = kl.trace(step, tmp_path / "hot", rounds=2)
    assert "normalised has no problem file" in repr(found)
    assert [path.stem for path in tmp_path.glob("hot/problems/*")] == ["embedding"]


def test_the_page_keeps_names_as_text(program, tmp_path):
    step = program().generate.__wrapped__
    step.__name__ = "a<script>b"
    kl.trace(step, rounds=2, html=tmp_path / "trace.html")
    page = (tmp_path / "trace.html").read_text()
    assert "a&lt;script&gt;b" in page
    assert "torch.nn.functional.linear" in page


@pytest.mark.parametrize(
    ("step", "options", "said"),
    [
        (lambda x: x, {}, "A step takes none"),
        (lambda: None, {}, "runs no operation"),
        (lambda: torch.ones(2) @ torch.ones(3), {}, "lambda fails. RuntimeError"),
        ("model.step", {}, "Write file.py:name"),
        (lambda: None, {"values": True}, "is for --out"),
        (lambda: None, {"out": "."}, "is not empty"),
    ],
)
def test_bad_calls_say_what_to_do(step, options, said, write):
    write("kept.txt", "")
    with pytest.raises(kl.UsageError, match=said):
        kl.trace(step, **options)


def test_counts_must_match_the_cases():
    with pytest.raises(kl.UsageError, match="each of the 2 cases"):
        kl.Problem(torch.neg, "x:f32[n] -> f32[n]", cases={"n": [1, 2]}, counts=[3])
