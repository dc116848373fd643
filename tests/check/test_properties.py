"""Each property holds for one implementation and fails for another, whose verdict stays right."""

import csv
import io
import itertools
import os

import pytest
import torch
import torch.nn.functional as F

import kernellab as kl

gpu = pytest.mark.gpu
RELU = kl.Problem(torch.relu, "x:f32[m,n] -> f32[m,n]")
SUM = kl.Problem(lambda x: x.sum(-1), "x:f32[m,n] -> f32[m]")


def swallows_nan(x):
    return torch.where(x > 0, x, 0.0)


def keeps_nan(x):
    return torch.where(x < 0, 0.0, x)


def holdings(name, problem, *impls, cases="m=64 n=256", **options):
    result = kl.check(problem, {str(i): fn for i, fn in enumerate(impls)}, cases=cases, **options)
    assert result.ok, result
    assert {run.verdict for run in result.runs} == {"right"}, result
    return [run.properties[name] for run in result.runs]


def test_nan_must_reach_what_it_reaches_in_the_reference_and_no_more(device):
    def spreads(x):
        return keeps_nan(x) + 0 * x.clamp(-1, 1).sum()

    found = holdings("nan", RELU, keeps_nan, swallows_nan, spreads, device=device)
    assert found == ["holds", "fails", "fails"]


def test_nan_in_the_few_slots_beyond_a_length_must_not_be_read(device):
    def total(x, lens):
        return x.where(torch.arange(x.shape[1], device=x.device) < lens[:, None], 0).sum(-1)

    def weighs_one_more_by_zero(x, lens):
        return total(x, lens) + 0 * x.gather(1, lens[:, None])[:, 0]

    problem = kl.Problem(total, "x:f32[m,n] lens:i64[m] in 0..n-9 -> f32[m]")
    found = holdings("nan", problem, total, weighs_one_more_by_zero, device=device)
    assert found == ["holds", "fails"]


def test_strides_hold_fail_or_are_refused(device):
    def assumes_rows(x):
        return x.as_strided(x.shape, (x.stride(0), 1)).relu()

    def asserts(x):
        assert x.is_contiguous()
        return x.relu()

    def transposes_its_output(x):
        return x.T.contiguous().relu().T

    impls = keeps_nan, assumes_rows, asserts, transposes_its_output
    assert holdings("strides", RELU, *impls, device=device) == [
        "holds",
        "fails",
        "refuses",
        "fails",
    ]


def test_accuracy_fails_on_a_one_pass_variance_and_the_ratio_shows_it():
    def one_pass(x):
        mean = x.mean(-1, keepdim=True)
        return (x - mean) * (x.square().mean(-1, keepdim=True) - mean**2 + 1e-5).abs().rsqrt()

    def two_passes(x):
        x = x - x.mean(-1, keepdim=True)
        return x * (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt()

    problem = kl.Problem(lambda x: F.layer_norm(x, x.shape[1:]), "x:f32[m,n] -> f32[m,n]")
    good, bad = kl.check(problem, two_passes, one_pass, cases="m=16 n=512").runs
    assert (good.properties["accuracy"], bad.properties["accuracy"]) == ("holds", "fails")
    assert good.error_ratio < 3 < 30 < bad.error_ratio


def test_accuracy_fails_on_cancellation_near_zero():
    problem = kl.Problem(torch.expm1, "x:f32[m,n] -> f32[m,n]")
    impls = lambda x: x.double().expm1().float(), lambda x: x.exp() - 1
    assert holdings("accuracy", problem, *impls) == ["holds", "fails"]


def test_accuracy_fails_on_rounding_towards_zero():
    def cut(a, b):
        return ((a.float() * b).view(torch.int32) >> 16).short().view(torch.bfloat16)

    problem = kl.Problem(torch.mul, "a:bf16[m,n] b:bf16[m,n] -> bf16[m,n]")
    assert holdings("accuracy", problem, lambda a, b: b * a, cut) == ["holds", "fails"]


def test_sums_in_a_changing_order_are_not_deterministic():
    turns = itertools.count()
    impls = lambda x: x.sum(-1), lambda x: x.roll(next(turns), -1).sum(-1)
    assert holdings("deterministic", SUM, *impls, device="cpu") == ["holds", "fails"]


def test_a_split_that_depends_on_the_batch_is_not_batch_invariant():
    def split(parts):
        return lambda x: sum(part.cumsum(-1)[:, -1] for part in x.chunk(parts(x), -1))

    impls = split(lambda x: 4), split(lambda x: 4 if len(x) < 16 else 1)
    assert holdings("batch_invariant", SUM, *impls, device="cpu") == ["holds", "fails"]


def test_what_has_no_meaning_here_is_untested():
    problem = kl.Problem(lambda x: x.softmax(0), "x:f32[m,n] -> f32[m,n]")
    (run,) = kl.check(problem, lambda x: x.softmax(0), cases="m=8 n=8", device="cpu").runs
    assert (run.properties["batch_invariant"], run.properties["graph"]) == ("untested", "untested")


@pytest.mark.parametrize("command", [kl.check, kl.bench])
def test_a_crash_fails_that_property_and_nothing_else(command):
    def aborts_on_nan(x):
        return os.abort() if x.isnan().any() else x.relu()

    result = command(RELU, aborts_on_nan, keeps_nan, cases="m=8 n=64", device="cpu")
    crashing, other = result.runs[:2]
    assert result.ok
    assert crashing.properties == {**other.properties, "nan": "fails"}
    assert (other.properties["nan"], other.properties["strides"]) == ("holds", "holds")
    assert bool(crashing.time_us) == (command is kl.bench)


SOURCE = """
    import torch, kernellab as kl
    relu = kl.Problem(torch.relu, "x:f32[n] -> f32[n]", cases="n=999")
    strict = kl.Problem(torch.relu, "x:f32[n] -> f32[n]", cases="n=999", require="nan")
    def mine(x): return torch.where(x > 0, x, 0.0)
"""


def test_the_row_names_what_fails_and_require_gives_status_1(cli, write):
    write("k.py", SOURCE)

    def check(problem, *flags):
        return cli("check", f"k.py:{problem}", "k.py:mine", "--case=n=99", "--device=cpu", *flags)

    done = check("relu", "--html", "a.html", "--csv", "a.csv")
    assert done.returncode == 0
    assert "right, but: nan" in done.stdout
    assert "NaN in 'x' misses 2 elements" in done.stdout
    assert "right, but: nan" in write("b", "").with_name("a.html").read_text()
    (row,) = csv.DictReader(io.StringIO(write("b", "").with_name("a.csv").read_text()))
    assert (row["nan"], row["strides"]) == ("fails", "holds")
    assert check("relu", "--require", "Strides,deterministic").returncode == 0
    assert check("relu", "--require", "nan").returncode == 1
    assert check("strict").returncode == 1
    untested = check("relu", "--require", "graph")
    assert (untested.returncode, "graph: untested" in untested.stdout) == (1, True)
    misspelt = check("relu", "--require", "determinstic")
    assert (misspelt.returncode, "'deterministic'" in misspelt.stderr) == (2, True)


def test_compare_fails_when_a_property_is_lost(cli, tmp_path):
    for name, fn in (("old", keeps_nan), ("new", swallows_nan)):
        kl.check(RELU, {"mine": fn}, cases="m=8 n=64").save(tmp_path / f"{name}.json")
    assert kl.load(tmp_path / "new.json").runs[0].properties["nan"] == "fails"
    worse = cli("compare", tmp_path / "old.json", tmp_path / "new.json")
    assert (worse.returncode, "no longer holds: nan" in worse.stdout) == (1, True)
    assert cli("compare", tmp_path / "new.json", tmp_path / "old.json").returncode == 0


KERNELS = """
    import torch, triton, triton.language as tl, kernellab as kl

    gemm = kl.Problem(torch.matmul, "a:f16[m,k] b:f16[k,n] -> f16[m,n]")
    total = kl.Problem(lambda x: x.sum(-1), "x:f32[m,n] -> f32[m]")

    @triton.jit
    def gemm_kernel(a, b, c, m, n, k, part):
        rows = tl.program_id(0) * 16 + tl.arange(0, 16)[:, None]
        columns = tl.program_id(1) * 64 + tl.arange(0, 64)[None, :]
        acc, split = tl.zeros((16, 64), tl.float32), tl.program_id(2)
        for start in range(split * part, (split + 1) * part, 64):
            i = start + tl.arange(0, 64)
            left = tl.load(a + rows * k + i[None, :], rows < m, 0.0)
            acc = tl.dot(left, tl.load(b + i[:, None] * n + columns), acc)
        tl.store(c + split * m * n + rows * n + columns, acc, rows < m)

    def matmul(a, b, splits):
        (m, k), n = a.shape, b.shape[1]
        assert a.is_contiguous() and b.is_contiguous() and n % 64 == k % 512 == 0
        c = torch.empty(splits, m, n, device=a.device)
        gemm_kernel[triton.cdiv(m, 16), n // 64, splits](a, b, c, m, n, k, k // splits)
        return c.sum(0).half()

    def whole_k(a, b): return matmul(a, b, 1)
    def split_k(a, b): return matmul(a, b, 8 if len(a) <= 16 else 1)

    @triton.jit
    def sum_kernel(x, out, n):
        i = tl.program_id(1) * 128 + tl.arange(0, 128)
        row = tl.program_id(0)
        tl.atomic_add(out + row, tl.sum(tl.load(x + row * n + i, i < n, 0.0)))

    def atomics(x):
        out = x.new_zeros(len(x))
        sum_kernel[len(x), triton.cdiv(x.shape[1], 128)](x.contiguous(), out, x.shape[1])
        return out

    def plain(x): return x.sum(-1)
    def reads_a_value(x): return x.sum(-1) * (x[0, 0].item() * 0 + 1)
"""


def on_the_gpu(name, write, problem, *impls, cases):
    write("k.py", KERNELS)
    result = kl.check(f"k.py:{problem}", *(f"k.py:{impl}" for impl in impls), cases=cases)
    assert {run.verdict for run in result.runs} == {"right"}, result
    return [run.properties[name] for run in result.runs]


@gpu
def test_split_k_for_small_batches_is_not_batch_invariant(write):
    impls, cases = ("whole_k", "split_k"), "m=64 n=512 k=4096"
    assert on_the_gpu("batch_invariant", write, "gemm", *impls, cases=cases) == ["holds", "fails"]


@gpu
def test_atomics_are_not_deterministic(write):
    found = on_the_gpu("deterministic", write, "total", "plain", "atomics", cases="m=8 n=65536")
    assert found == ["holds", "fails"]


@gpu
def test_reading_a_value_breaks_a_graph_and_spares_the_next_kernel(write):
    found = on_the_gpu("graph", write, "total", "reads_a_value", "atomics", cases="m=8 n=4096")
    assert found == ["fails", "holds"]
