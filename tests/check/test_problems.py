"""What a Problem and an Impl can state."""

import pytest
import torch
import torch.nn.functional as F

import kernellab as kl

ONE = "x:f32[n] -> f32[n]"
NEGATE = kl.Problem(torch.neg, ONE)


def verdicts(problem, *impls, cases=None, **options):
    result = kl.check(problem, *impls, cases=cases or {"n": 300}, device="cpu", **options)
    return [run.verdict for run in result.runs]


def test_a_function_that_checks_its_own_answer_does_not_refuse_the_case():
    def checks(x):
        assert torch.allclose(x, -x), "mismatch"

    def refuses(x):
        assert len(x) % 7 == 0

    assert verdicts(NEGATE, checks, refuses) == ["crashed", "unsupported"]


def test_a_reference_that_forgets_to_update_in_place_is_a_bad_call():
    def step(reference):
        return kl.Problem(reference, "p:f32[n] g:f32[n] -> ()", mutates="p")

    def clips(p, g):
        return p.mul_(0.5) if p.norm() > 100 else p

    with pytest.raises(kl.UsageError, match="never writes to 'p'"):
        verdicts(step(lambda p, g: p - g), lambda p, g: None)
    assert verdicts(step(clips), clips, lambda p, g: p.mul_(0.5)) == ["right", "wrong"]


def test_scattered_errors_are_given_no_period():
    def spoiled(x):
        y = -x
        y[(torch.arange(600) % 64 < 55) & (torch.arange(600) % 64 != 9)] += 1
        return y

    [run] = kl.check(NEGATE, spoiled, cases="n=600", device="cpu").runs
    assert (run.verdict, "of every" in run.reason) == ("wrong", False)


def test_outputs_are_returned_or_filled_and_scalars_go_by_name():
    problem = kl.Problem(
        lambda x, by, flip: x * (-by if flip else by), "x:f32[n] by:float=2 flip:bool -> f32[n]"
    )
    impls = [
        lambda x, a, b: problem.reference(x, a, b),
        lambda x, out, flip, by=7: out.copy_(problem.reference(x, by, flip)),
        lambda x, *, by, flip, block=64: problem.reference(x, by, flip),
        kl.Impl(lambda *args: args[3].copy_(problem.reference(*args[:3])), outputs="filled"),
        lambda x, by, flip: x * by,
    ]
    assert verdicts(problem, impls, cases="n=9 flip=true") == [*["right"] * 4, "wrong"]


def test_a_keyword_that_is_taken_for_its_namesake_points_to_it():
    with pytest.raises(kl.UsageError, match="goes in `requires`"):
        kl.Problem(torch.neg, "x:f32[n] -> f32[n]", require="n % 2 == 0")
    with pytest.raises(kl.UsageError, match="go in `require`"):
        kl.Problem(torch.neg, "x:f32[n] -> f32[n]", requires="nan, graph")
    assert kl.Problem(torch.neg, "x:f32[graph] -> f32[graph]", requires="graph > 1")
    for command in (kl.check, kl.bench):
        with pytest.raises(kl.UsageError, match=r'Problem\(precision="tf32"\)'):
            command(NEGATE, torch.neg, precision="tf32")


def test_parameters_that_fit_neither_way_are_refused():
    with pytest.raises(kl.UsageError, match=r"takes \(a, b, c\), but the problem passes \(x\) or"):
        verdicts(NEGATE, lambda a, b, c: a)


def test_a_transposed_input_is_stored_by_columns():
    problem = kl.Problem(torch.clone, "b:f32[n,k].T -> f32[k,n]")
    assert verdicts(problem, lambda b: b * (b.stride() == (1, 5)), cases="n=3 k=5") == ["right"]


def test_domains_are_never_left():
    def strict(x, ids):
        assert ids.dtype == torch.int64
        if not (((x >= 0.5) & (x < 2)).all() and ((ids >= 0) & (ids < len(x))).all()):
            raise SystemError
        return x[ids]

    problem = kl.Problem(strict, "x:bf16[n] in 0.5..2 ids:i64[n] in 0..n -> bf16[n]")
    assert verdicts(problem, strict, lambda x, ids: x.clone()) == ["right", "wrong"]


def test_the_problem_may_make_its_own_inputs():
    def positive_definite(n, device):
        root = torch.randn(n, n, device=device)
        return root @ root.T + n * torch.eye(n, device=device)

    problem = kl.Problem(torch.linalg.cholesky, "a:f32[n,n] -> f32[n,n]", inputs=positive_definite)
    impls = [lambda a: torch.linalg.cholesky(a, upper=True).T, lambda a: a.tril()]
    assert verdicts(problem, impls, cases={"n": 20}) == ["right", "wrong"]


def test_compare_replaces_the_rule():
    loose = kl.Problem(F.gelu, ONE, compare=kl.close(atol=1e-3))
    assert verdicts(loose, lambda x: F.gelu(x, approximate="tanh"), F.relu) == ["right", "wrong"]


def test_ties_among_integers_name_the_compare_that_accepts_them():
    def last(x):
        return x.size(-1) - 1 - x.flip(-1).argmax(-1)

    reference, signature, case = lambda x: x.argmax(-1), "x:i8[m,n] -> i64[m]", "m=20 n=500"
    (run,) = kl.check(kl.Problem(reference, signature), last, cases=case, device="cpu").runs
    assert "compare=kl.same_choice" in run.reason
    problem = kl.Problem(reference, signature, compare=kl.same_choice("x"))
    assert verdicts(problem, last, lambda x: x.argmin(-1), cases=case) == ["right", "wrong"]


def test_a_refused_size_is_unsupported_and_a_bug_is_not():
    def tiled(x):
        assert len(x) % 128 == 0
        return -x

    result = kl.check(NEGATE, tiled, lambda x: -x[: len(x) // 2 * 2] + 0 * x, device="cpu")
    found = {(run.impl, run.case["n"]): run.verdict for run in result.runs}
    assert (found["tiled", 129], found["tiled", 4096]) == ("unsupported", "right")
    assert (found["lambda", 129], found["lambda", 4096]) == ("crashed", "right")


def test_a_constant_reference_is_warned_of():
    def degenerate(x):
        top = x.amax(1, keepdim=True)
        return top - top.mean(1, keepdim=True)

    for reference, warned in ((degenerate, True), (lambda x: x.amax(1, True), False)):
        problem = kl.Problem(reference, "x:f32[m,n] -> f32[m,1]")
        (run,) = kl.check(problem, reference, cases="m=1 n=9", device="cpu").runs
        assert ("proves nothing" in " ".join(run.warnings)) == warned


def test_no_valid_trial_means_no_right():
    def nothing(x):
        return x * torch.nan

    result = kl.check(kl.Problem(nothing, ONE), nothing, cases={"n": 9}, device="cpu")
    assert (result.runs[0].verdict, result.status) == ("unsupported", 3)


@pytest.mark.parametrize(
    ("reference", "why"),
    [
        (lambda x: (x.view(torch.int32) & 0x7FFFFFFF).view(torch.float32), "bits"),
        (lambda x: F.dropout(x.abs(), 0.5), "random numbers"),
    ],
)
def test_a_reference_that_cannot_be_widened_is_used_as_it_is(reference, why):
    result = kl.check(kl.Problem(reference, ONE), reference, torch.neg, cases="n=300", device="cpu")
    assert [run.verdict for run in result.runs] == ["right", "wrong"]
    assert result.runs[0].checked_against == "the reference in its own types"
    assert why in result.runs[0].notes[0]


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        (lambda x: x.double(), "is float64[300], and the signature says f32[300]"),
        (lambda x: x.neg_(), "mutates=['x']"),
        (lambda x: x.nonsense, "test_problems.py:"),
    ],
)
def test_a_faulty_reference_is_the_callers_mistake(reference, words):
    with pytest.raises(kl.UsageError) as error:
        verdicts(kl.Problem(reference, ONE), torch.neg)
    assert words in str(error.value)


def test_gradients_are_checked_and_timed(device):
    def silu(slope):
        class Silu(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x * x.sigmoid()

            @staticmethod
            def backward(ctx, gradient):
                (x,) = ctx.saved_tensors
                return gradient * slope(x.float(), x.float().sigmoid()).to(x.dtype)

        return Silu.apply

    impls = {
        "right": silu(lambda x, s: s * (1 + x * (1 - s))),
        "term lost": silu(lambda x, s: s),
        "no gradient": lambda x: F.silu(x).detach(),
    }
    problem = kl.Problem(F.silu, "x:bf16[n] -> bf16[n]")
    runs = kl.bench(problem, impls, cases="n=999", backward=True, rounds=2, device=device).runs
    assert [run.verdict for run in runs] == ["right", "wrong", "unsupported", "right"]
    assert "'gradient of x'" in runs[1].reason
    assert runs[0].backward
    assert runs[0].time_us


def test_a_seed_reproduces_the_inputs():
    def reason(seed):
        return kl.check(NEGATE, torch.abs, cases="n=99", seed=seed, device="cpu").runs[0].reason

    assert reason(1) == reason(1) != reason(2)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (
            lambda y: y[128].fill_(3),
            "65 of 8,385 elements are off, all in row 128: the last, partial tile of 128 rows",
        ),
        (lambda y: y[:, 3::8].fill_(torch.nan), "columns 3 of every 8"),
        (lambda y: y[40:50].zero_(), "rows 40 to 49"),
        (lambda y: y.mul_(1.01), "about 1.01 times"),
        (
            lambda y: y.copy_(y.bfloat16()),
            'computed in bf16. If that is meant, state precision="bf16"',
        ),
    ],
)
def test_the_diagnosis_says_where_and_what(spoil, words):
    def spoiled(x):
        spoil(y := -x)
        return y

    problem = kl.Problem(torch.neg, "x:f32[m,n] -> f32[m,n]")
    assert words in kl.check(problem, spoiled, cases="m=129 n=65", device="cpu").runs[0].reason


def test_inputs_rounded_to_bf16_are_among_the_suspects_in_f16():
    def rounded(a, b):
        return (a.bfloat16().float() @ b.bfloat16().float()).half()

    problem = kl.Problem(torch.matmul, "a:f16[m,k] b:f16[k,n] -> f16[m,n]")
    (run,) = kl.check(problem, rounded, cases="m=n=32 k=256", device="cpu").runs
    assert "rounded its inputs to bf16" in run.reason


def test_a_lost_term_is_not_put_down_to_precision():
    problem = kl.Problem(lambda x: x.sum(-1), "x:f32[m,n] -> f32[m]")
    (run,) = kl.check(problem, lambda x: x[:, 1:].sum(-1), cases="m=4 n=99999", device="cpu").runs
    assert run.verdict == "wrong"
    assert "precision" not in run.reason
