"""Status 0 means that all that was asked for ran, and holds."""

import pytest
import torch
import triton
import triton.language as tl
from msgspec.structs import replace

import kernellab as kl

SIGNATURE = "a:T[n] b:T[n] -> T[n]"
ADD = kl.Problem(torch.add, SIGNATURE)
no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="concerns a machine with no GPU")


@no_gpu
def test_a_smaller_case_does_not_stand_in_for_a_named_one():
    result = kl.bench("gemm", lambda a, b: a @ b * (len(a) < 2048), cases="m=n=k=4096", rounds=2)
    assert result.status == 3
    assert "lambda never ran at m=4096 k=4096 n=4096 f16." in repr(result)
    assert any(run.verdict == "right" and run.named for run in result.runs)


@no_gpu
def test_nor_for_one_in_the_users_problem():
    signature = "a:f32[n,n] b:f32[n,n] -> f32[n,n]"
    gemm = kl.Problem(torch.matmul, signature, flops="2*n**3", cases="n=64,4096")
    result = kl.bench(gemm, kl.Impl(lambda a, b: a @ b, requires="n in (64, 4096)"), rounds=2)
    assert result.status == 3
    assert {run.cause for run in result.runs if run.case["n"] == 4096} == {"too-large"}


@no_gpu
def test_a_large_tensor_is_too_much_for_the_cpu_even_with_no_product():
    problem = kl.Problem(torch.add, SIGNATURE, requires="n in (64, 2**25 + 1)")
    result = kl.check(problem, torch.add, cases="n=2**25+1")
    assert (result.status, result.runs[0].cause) == (3, "too-large")


@pytest.mark.parametrize(
    ("requires", "options"),
    [
        ("n != 9", {"cases": "n=8,9"}),
        ("dtype != 'bf16'", {"dtype": "f32,bf16"}),
        ("layout != 'strided'", {"layout": "contiguous,strided"}),
    ],
)
def test_each_named_case_type_and_layout_must_run(requires, options):
    assert kl.check(ADD, kl.Impl(torch.add, requires=requires), **options).status == 3
    assert kl.check(ADD, kl.Impl(torch.add, requires="n != 31"), **options).status == 0


def test_each_named_target_must_compile(write):
    write("add.cu", 'extern "C" __global__ void add(float *a, float *b, float *c) { *c = *a; }')
    impl = kl.Impl(kl.Kernel("add.cu", grid=1, block=32), requires="sm >= 90")
    assert kl.compile(ADD, impl, cases="n=8", target="sm_90").status == 0
    assert kl.compile(ADD, impl, cases="n=8", target="sm_80,sm_90").status == 3


def test_a_baseline_that_ran_proves_nothing_of_the_problems_own_kernels():
    impls = {"mine": kl.Impl(lambda a, b: a + b, requires="n < 0")}
    assert (
        kl.bench(kl.Problem(torch.add, SIGNATURE, cases="n=8", impls=impls), rounds=2).status == 3
    )


def test_bench_with_no_case_checks_awkward_sizes(device):
    def drops_the_tail(a, b):
        return (a + b) * (torch.arange(len(a), device=a.device) < len(a) // 128 * 128)

    problem = kl.Problem(torch.add, SIGNATURE, cases="n=1024")
    result = kl.bench(problem, drops_the_tail, lambda a, b: b + a, rounds=2, device=device)
    dropping = [run for run in result.runs if run.impl == "drops_the_tail"]
    assert {run.verdict for run in dropping} == {"wrong"}
    (sound,) = [run for run in result.runs if run.impl == "lambda"]
    assert sound.time_us
    assert "It is also right at 8 awkward sizes." in sound.notes


@triton.autotune([triton.Config({"BLOCK": n}) for n in (32, 64, 128)], key=["n"])
@triton.jit
def add_kernel(A, B, C, n, LIMIT: tl.constexpr, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK < 128)
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    ok = (i < n) & (tl.arange(0, BLOCK) < LIMIT)
    tl.store(C + i, tl.load(A + i, ok) + tl.load(B + i, ok), ok)


@triton.autotune([triton.Config({"SHIFTED": shifted}) for shifted in (1, 0)], key=[])
@triton.jit
def softmax_kernel(X, Y, SHIFTED: tl.constexpr):
    x = tl.load(X + tl.arange(0, 64))
    powers = tl.exp(x - tl.max(x) if SHIFTED else x)
    tl.store(Y + tl.arange(0, 64), powers / tl.sum(powers))


def test_a_later_configuration_gets_the_hard_inputs_too():
    problem = kl.Problem(lambda x: x.softmax(0), "x:f32[64] -> f32[64]")
    [run] = kl.check(problem, lambda x, out: softmax_kernel[(1,)](x, out), device="cpu").runs
    assert run.verdict == "wrong"
    assert "configuration SHIFTED=0" in run.reason


def test_the_interpreter_checks_each_configuration_of_an_autotuner():
    def with_limit(limit):
        def add(a, b):
            c = torch.empty_like(a)
            add_kernel[lambda meta: (triton.cdiv(len(a), meta["BLOCK"]),)](a, b, c, len(a), limit)
            return c

        return add

    good, bad = kl.check(ADD, with_limit(64), with_limit(32), cases="n=200", device="cpu").runs
    assert (good.verdict, bad.verdict) == ("right", "wrong")
    assert "BLOCK=64" in bad.reason


def forgets_to_return(got, want):
    torch.allclose(got, want)


@pytest.mark.parametrize(
    "compare",
    [
        lambda got, want: (got - want).abs().max(),
        lambda got, want: (got - want).abs().max().item(),
        lambda got, want: [False],
        lambda got, want: torch.allclose(want, want),
        forgets_to_return,
    ],
)
def test_a_compare_that_cannot_say_no_is_refused(compare):
    with pytest.raises(kl.UsageError, match="`compare`"):
        kl.check(kl.Problem(torch.add, SIGNATURE, compare=compare), torch.sub, cases="n=64")


def test_a_compare_that_is_blind_to_nan_lets_none_pass():
    problem = kl.Problem(torch.add, SIGNATURE, compare=lambda g, w: not ((g - w).abs() > 1).any())
    runs = kl.check(problem, torch.add, lambda a, b: a * torch.nan, cases="n=64").runs
    assert [run.verdict for run in runs] == ["right", "wrong"]


def test_a_domain_has_its_extra_value():
    problem = kl.Problem(lambda y: y.clamp_min(-1), "y:i64[m] in 0..v or -100 -> i64[m]")
    impls = lambda y: y.where(y != -100, -1), lambda y: y.clone()
    runs = kl.check(problem, *impls, cases="m=64 v=9").runs
    assert [run.verdict for run in runs] == ["right", "wrong"]


@pytest.mark.parametrize("signature", ["x:f32[n or 4] -> f32[n]", "x:i8[n] in 0..9 and 3 -> i8[n]"])
def test_a_condition_is_no_number(signature):
    with pytest.raises(kl.UsageError, match="a number is needed"):
        kl.Problem(torch.clone, signature)


def timed(impl, time_us, width=0.001, **fields):
    def around(value):
        return kl.Interval(value, value / (1 + width), value * (1 + width))

    run = kl.Run(problem="p", case={"n": 1}, impl=impl, verdict="right", time_us=around(time_us))
    if fields.pop("over", None):
        run = replace(
            run, baseline="base", speedup=around(fields.pop("base_us", time_us) / time_us)
        )
    return replace(run, **fields)


def status(old, new):
    return kl.compare(kl.Result(old), kl.Result(new)).status


def test_compare_judges_a_kernel_that_is_its_own_baseline():
    def base(time_us, **fields):
        return timed("base", time_us, over=True, **fields)

    def peer(time_us, base_us):
        return timed("peer", time_us, over=True, base_us=base_us)

    assert status([base(2e3)], [base(2e4)]) == 1
    assert status([base(2e3)], [base(2e3)]) == 0
    old = [base(100, named=True), peer(100, 100)]
    assert status(old, [base(110, named=True), peer(100, 110)]) == 1
    assert status(old, [base(110, named=True), peer(110, 110)]) == 0


def test_compare_does_not_pass_what_is_too_noisy_to_judge():
    assert status([timed("mine", 2e3)], [timed("mine", 79e3, width=100)]) == 3
    assert status([timed("mine", 2e3)], [timed("mine", 2e3, width=0.05)]) == 0


def test_compare_does_not_pass_what_it_has_not_compared():
    wrong = kl.Run(problem="p", case={"n": 1}, impl="mine", verdict="wrong", named=True)
    assert status([wrong], [wrong]) == 3
    assert status([wrong, timed("base", 9, over=True)], [wrong, timed("base", 9, over=True)]) == 3
    assert status([timed("a", 1), timed("b", 1)], [timed("a", 1), timed("b", 1, cache="warm")]) == 3
