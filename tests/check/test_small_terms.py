"""A small term that a large one drowns: in an update, and in the gradient of a long row."""

import pytest
import torch
import torch.nn.functional as F

import kernellab as kl

STATE = "g:f32[n] m:f32[n] v:f32[n] in 0..1"


def verdicts(problem, impls, **options):
    result = kl.check(problem, impls, seed=1, **options)
    return {run.impl: run.verdict for run in result.runs}, result


def stepped(p, g, m, v, decay=0.01):
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    return p * (1 - 1e-3 * decay) - 1e-3 * m / (v.sqrt() + 1e-8)


def clipped(p, g, m, v, decay=0.01):
    return stepped(p, g.float() / g.float().norm().clamp_min(1), m, v, decay)


def realistic(n):
    return {"p": 0.02 * torch.randn(n), "m": 0.1 * torch.randn(n)}


@pytest.mark.parametrize(
    ("step", "state", "inputs"),
    [
        (stepped, STATE, None),
        (stepped, STATE, realistic),
        (clipped, STATE.replace("g:f32", "g:bf16"), None),
    ],
    ids=["returned", "own inputs", "clipped bf16 gradients"],
)
def test_a_step_that_forgets_its_decay_is_wrong(step, state, inputs, device):
    problem = kl.Problem(step, f"p:f32[n] {state} -> f32[n]", inputs=inputs)
    impls = {
        "in f64": lambda *tensors: step(*(t.double() for t in tensors)).float(),
        "no decay": lambda *tensors: step(*tensors, decay=0),
    }
    found, result = verdicts(problem, impls, cases="n=20001", device=device)
    assert found == {"in f64": "right", "no decay": "wrong"}, result
    assert "its elements are on average too large by 1e-05 of 'p'" in result.runs[1].reason


def cut(x):
    """To f32 and towards zero, as a tensor core keeps its sum."""
    return (x.view(torch.int64) >> 29 << 29).view(torch.float64)


def summed_onto(c, a, b):
    total = c.double()
    for start in range(0, len(b), 4):
        total = cut(total + a[:, start : start + 4].double() @ b[start : start + 4].double())
    return total.float()


def normalised_in_order(x):
    squares = x.square().cpu().numpy().cumsum()[-1]
    return x * (float(squares) / len(x)) ** -0.5


@pytest.mark.parametrize(
    ("reference", "signature", "case", "impl"),
    [
        (
            lambda c, a, b: c + a.float() @ b.float(),
            "c:f32[n,n] a:f16[n,n] b:f16[n,n] -> f32[n,n]",
            "n=320",
            summed_onto,
        ),
        (
            lambda x: F.rms_norm(x, x.shape, eps=0),
            "x:f32[n] -> f32[n]",
            "n=65536",
            normalised_in_order,
        ),
    ],
    ids=["a tensor core's sum", "a norm"],
)
def test_what_only_resembles_an_update_may_err_to_one_side(reference, signature, case, impl):
    result = kl.check(kl.Problem(reference, signature), impl, cases=case, seed=1, device="cpu")
    assert result.ok, result


def layer_norm(*, mean=1, slope=1, working=torch.float32):
    class LayerNorm(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, w, b):
            variance, centre = torch.var_mean(x.float(), -1, correction=0, keepdim=True)
            ctx.save_for_backward(x, w, centre, (variance + 1e-5).rsqrt())
            return F.layer_norm(x, w.shape, w, b)

        @staticmethod
        def backward(ctx, dy):
            x, w, centre, scale = (t.to(working) for t in ctx.saved_tensors)
            unit, weighted = (x - centre) * scale, dy.to(working) * w
            along = unit * (unit * weighted).mean(-1, keepdim=True)
            dx = (weighted - mean * weighted.mean(-1, keepdim=True) - slope * along) * scale
            return dx.to(dy.dtype), (dy * unit).sum(0).to(dy.dtype), dy.sum(0)

    return lambda x, w, b: LayerNorm.apply(x, w, b)


def test_a_gradient_that_lacks_a_mean_over_a_long_row_is_wrong(device):
    problem = kl.Problem(
        lambda x, w, b: F.layer_norm(x, w.shape, w, b), "x:T[m,n] w:T[n] b:T[n] -> T[m,n]"
    )
    right = {
        "torch's": problem.reference,
        "in f32": layer_norm(),
        "in bf16": layer_norm(working=torch.bfloat16),
    }
    wrong = {"no mean": layer_norm(mean=0), "no slope": layer_norm(slope=0)}
    options = {"cases": "m=4 n=16384", "dtype": "bf16", "backward": True, "device": device}
    found, result = verdicts(problem, right | wrong, **options)
    assert found == dict.fromkeys(right, "right") | dict.fromkeys(wrong, "wrong"), result


def test_a_long_update_in_place_is_not_taken_for_a_long_sum(device):
    problem = kl.Problem(
        lambda a, b: a.add_(b), "a:f16[n] b:f16[n] -> ()", mutates="a", precision="f16"
    )
    impls = {"2% more": lambda a, b: a.add_(b).mul_(1.02)}
    assert verdicts(problem, impls, cases={"n": 4096}, device=device)[0] == {"2% more": "wrong"}


def test_an_f32_gradient_behind_16_bit_results_may_have_their_roundings():
    def gated(rounds=False, scale=1.0):
        class Gated(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, g):
                ctx.save_for_backward(x, g)
                return (x.float() * g.exp()[:, None]).half()

            @staticmethod
            def backward(ctx, dy):
                x, g = ctx.saved_tensors
                dx = dy.float() * g.exp()[:, None]
                return dx.half(), ((dx.half() if rounds else dx) * x.float()).sum(-1) * scale

        return lambda x, g: Gated.apply(x, g)

    problem = kl.Problem(
        lambda x, g: (x.float() * g.exp()[:, None]).to(x.dtype),
        "x:f16[m,n] g:f32[m] in -2..0 -> f16[m,n]",
    )
    impls = {"exact": gated(), "rounds": gated(rounds=True), "off": gated(scale=1.05)}
    runs = kl.check(problem, impls, cases="m=300 n=32", backward=True, device="cpu").runs
    assert [(run.verdict, run.properties.get("accuracy")) for run in runs] == [
        ("right", "holds"),
        ("right", "fails"),
        ("wrong", None),
    ]
