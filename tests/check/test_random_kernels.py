"""A kernel with random numbers of its own is judged by their distribution."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

import kernellab as kl


def uniform(like, shape=None):
    """Numbers that the reference does not draw."""
    generator = torch.Generator(like.device).manual_seed(int(torch.randint(2**31, ())))
    return torch.rand(shape or like.shape, generator=generator, device=like.device)


def dropout(x, p, rate=1.0, scale=None, shape=None):
    return (x.float() * (uniform(x, shape) >= rate * p) * (scale or 1 / (1 - p))).to(x.dtype)


def unwritten_end(x, p):
    out = torch.empty_like(x)
    out.view(-1)[:-1] = dropout(x, p).view(-1)[:-1]
    return out


def test_dropout_needs_its_rate_its_scale_and_fresh_numbers(verdicts):
    problem = kl.Problem(F.dropout, "x:bf16[m,n] p:float=0.1 -> bf16[m,n]")
    faults = [{"rate": 1.5}, {"rate": 0.0}, {"scale": 1.0}, {"shape": (1, 128)}]
    impls = [F.dropout, dropout, *(partial(dropout, **fault) for fault in faults), unwritten_end]
    said = verdicts(problem, "m=64 n=128", *impls)
    assert said[:2] == ["right", "right"]
    assert all(each.startswith("wrong") for each in said[2:]), said
    assert "same side" in said[5]
    assert "NaN" in said[6]


def sample(logits, temperature=1.0):
    gumbel = -(-uniform(logits).clamp_min(1e-20).log()).log()
    return (logits / temperature + gumbel).argmax(-1)


def test_a_sampler_needs_its_temperature(verdicts):
    problem = kl.Problem(
        lambda logits: logits.softmax(-1).multinomial(1)[:, 0], "logits:f32[b,v] -> i64[b]"
    )
    impls = [sample, *(partial(sample, temperature=t) for t in (0.4, 3))]
    right, *others = verdicts(problem, "b=4096 v=3", *impls)
    assert right == "right"
    assert all(each.startswith("wrong") for each in others), others
    [few] = verdicts(problem, "b=16 v=5", sample)
    assert few.startswith("unsupported")
    assert "256 elements" in few


def rounded(x, noise):
    return ((x.view(torch.int32) + (noise * 2**16).int()) & -(2**16)).view(torch.float32).bfloat16()


def test_stochastic_rounding_is_told_from_other_rounding(verdicts):
    problem = kl.Problem(lambda x: rounded(x, torch.rand_like(x)), "x:f32[n] -> bf16[n]")
    right, *others = verdicts(
        problem,
        "n=4096",
        lambda x: rounded(x, uniform(x)),
        lambda x: x.bfloat16(),
        lambda x: rounded(x, uniform(x) / 2),
    )
    assert right == "right"
    assert all(each.startswith("wrong") for each in others), others


def test_a_gradient_must_have_the_forward_passes_mask(verdicts):
    def another_mask(x):
        other = dropout(x, 0.5)
        return dropout(x, 0.5).detach() + (other - other.detach())

    problem = kl.Problem(lambda x: F.dropout(x, 0.5), "x:f32[n] -> f32[n]")
    right, wrong = verdicts(
        problem, "n=1024", lambda x: dropout(x, 0.5), another_mask, backward=True
    )
    assert right == "right"
    assert "'gradient of x'" in wrong


def test_a_result_that_is_not_random_is_still_exact(verdicts):
    problem = kl.Problem(lambda x: (F.dropout(x, 0.5), x.sum()), "x:f32[n] -> f32[n] f32[]")
    [wrong] = verdicts(problem, "n=512", lambda x: (dropout(x, 0.5), x[1:].sum()))
    assert "1 of 1 elements of 'output1' is off" in wrong


@pytest.mark.parametrize(
    ("shape", "allowed"), [((1, 1), ["right", "unsupported"]), ((1, 512), ["right"])]
)
def test_elements_that_share_a_number_raise_no_false_alarm(shape, allowed, verdicts):
    problem = kl.Problem(
        lambda x: x * F.dropout(x.new_ones(shape), 0.1), "x:f32[8,n] in 1..2 -> f32[8,n]"
    )
    [said] = verdicts(problem, "n=512", partial(dropout, p=0.1, shape=shape))
    assert said.partition(":")[0] in allowed
