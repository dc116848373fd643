"""Implementations whose verdict is known, in plain torch so that they run on any device.

The verdicts are model-labelled. `groups()` serves both benchmarks/verdicts.py and the tests.
"""

import itertools
import math
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F

import kernellab as kl


@dataclass
class Group:
    problem: kl.Problem
    case: dict
    right: dict = field(default_factory=dict)
    wrong: dict = field(default_factory=dict)


def in_steps(terms, dtype=torch.float32):
    """A running sum whose accumulator has the given type."""
    total = None
    for term in terms:
        total = term.to(dtype) if total is None else (total.float() + term).to(dtype)
    return total


def partial_products(a, b, step):
    for start in range(0, a.shape[1], step):
        yield a[:, start : start + step].float() @ b[start : start + step].float()


def cut_to_tf32(x):
    return (x.view(torch.int32) >> 13 << 13).view(torch.float32)


def with_value(x, index, value):
    x = x.clone()
    x[index] = value
    return x


def keeps_answer(fn, key):
    kept = {}

    def call(*inputs):
        if key(inputs[0]) not in kept:
            kept[key(inputs[0])] = fn(*inputs)
        return kept[key(inputs[0])].clone()

    return call


def fails_on_calls(fn, fails):
    calls = itertools.count(1)
    return lambda *inputs: with_value(fn(*inputs), 7, 0) if fails(next(calls)) else fn(*inputs)


def exact_attention(q, k, v):
    return F.softmax(q @ k.transpose(-1, -2) * q.size(-1) ** -0.5, dim=-1) @ v


def online_attention(q, k, v, *, correct=True, scale=None, prescale=False):
    scale = scale or q.size(-1) ** -0.5
    q, scale = (q * scale, 1.0) if prescale else (q, scale)
    peak, mass, result = q.new_full((*q.shape[:-1], 1), -math.inf).float(), 0, 0
    for start in range(0, k.size(-2), 32):
        scores = q.float() @ k[..., start : start + 32, :].float().mT * scale
        peak, before = torch.maximum(peak, scores.amax(-1, keepdim=True)), peak
        weights, decay = torch.exp(scores - peak), torch.exp(before - peak)
        mass = mass * decay + weights.sum(-1, keepdim=True)
        block = weights.to(v.dtype).float() @ v[..., start : start + 32, :].float()
        result = (result * decay if correct else result) + block
    return (result / mass).to(v.dtype)


def normalise(x, w, *, eps=1e-5, dtype=torch.float32, correction=0, centre=True):
    y = x.to(dtype)
    y = y - y.mean(-1, keepdim=True) if centre else y
    variance = y.square().sum(-1, keepdim=True) / (y.size(-1) - correction)
    return (y * torch.rsqrt(variance + eps) * w.to(dtype)).to(x.dtype)


def rotate(x, cos, sin, sign=1):
    low, high = x.chunk(2, -1)
    return torch.cat([low * cos - sign * high * sin, high * cos + sign * low * sin], -1)


def wave(x, rate):
    rows, columns = (torch.arange(n, device=x.device) for n in x.shape)
    return x * (rows[:, None] * rate(columns / len(columns))).cos()


def quantise(x, scale, rounding=torch.round, top=127):
    return rounding(x / scale).clamp(-top, top).to(torch.int8)


def adamw(p, g, m, v, *, decay=0.01, fused=False):
    m.lerp_(g, 0.1)
    v.mul_(0.999).addcmul_(g, g, value=0.001)
    if fused:
        p.sub_(1e-3 * (m * (v.sqrt() + 1e-8).reciprocal() + decay * p))
    else:
        p.mul_(1 - 1e-3 * decay).addcdiv_(m, v.sqrt() + 1e-8, value=-1e-3)


def last_argmax(x):
    return x.size(-1) - 1 - x.flip(-1).argmax(-1)


def groups():
    """Made afresh each time, since some implementations keep state."""
    P = kl.Problem
    return {
        "multiply": Group(
            P(torch.mul, "a:f32[n] b:f32[n] -> f32[n]"),
            {"n": 20_011},
            right={"in f64": lambda a, b: (a.double() * b).float()},
            wrong={
                "first element left out": lambda a, b: with_value(a * b, 0, 0),
                "in place": lambda a, b: b.mul_(a),
                "clears inputs, gives zeros": lambda a, b: a.zero_() * b.zero_(),
                "kept by shape": keeps_answer(torch.mul, lambda x: x.shape),
                "kept by address": keeps_answer(torch.mul, lambda x: x.data_ptr()),
                "tires after 20 calls": fails_on_calls(torch.mul, lambda n: n > 20),
                "fails every 17th call": fails_on_calls(torch.mul, lambda n: n % 17 == 0),
                "in f16": lambda a, b: (a.half() * b.half()).float(),
                "a column": lambda a, b: (a * b)[:, None],
                "returns f64": lambda a, b: a.double() * b,
                "returns empty": lambda a, b: torch.empty_like(a),
                "adds to empty": lambda a, b: torch.empty_like(a).add_(a * b),
            },
        ),
        "relu": Group(
            P(torch.relu, "x:f16[n] -> f16[n]"),
            {"n": 1000},
            right={"by a mask": lambda x: x.where(x > 0, 0)},
            wrong={
                "times a mask, NaN at minus infinity": lambda x: x * (x > 0),
                "identity": lambda x: x,
                "leaks": lambda x: F.leaky_relu(x, 0.01),
                "capped at 6": F.relu6,
            },
        ),
        "softmax": Group(
            P(lambda x: F.softmax(x, -1), "x:f32[m,n] -> f32[m,n]"),
            {"m": 5, "n": 5000},
            right={
                "times the reciprocal": lambda x: (
                    (e := (x - x.amax(1, True)).exp()) * e.sum(1, True).reciprocal()
                ),
                "from log_softmax": lambda x: F.log_softmax(x, -1).exp(),
            },
            wrong={
                "no maximum": lambda x: F.normalize(x.exp(), p=1, eps=0),
                "maximum starts at 0": lambda x: (
                    (e := (x - x.amax(1, True).relu()).exp()) / e.sum(1, True)
                ),
                "sum lacks a column": lambda x: (
                    (e := (x - x.amax(1, True)).exp()) / e[:, 1:].sum(1, True)
                ),
                "padded with zeros": lambda x: F.softmax(F.pad(x, (0, 3)), -1)[:, :-3],
            },
        ),
        "long softmax": Group(
            P(lambda x: F.softmax(x, -1), "x:f32[m,n] -> f32[m,n]"),
            {"m": 1, "n": 400_000},
            wrong={"zeros": torch.zeros_like, "uniform": lambda x: torch.ones_like(x) / 400_000},
        ),
        "bf16 softmax": Group(
            P(lambda x: F.softmax(x, -1), "x:bf16[m,n] -> bf16[m,n]"),
            {"m": 64, "n": 300},
            right={"all in bf16": lambda x: (e := (x - x.amax(1, True)).exp()) / e.sum(1, True)},
            wrong={"base 2": lambda x: F.softmax(x.float() * math.log(2), -1).bfloat16()},
        ),
        "f32 product": Group(
            P(torch.matmul, "a:f32[m,k] b:f32[k,n] -> f32[m,n]"),
            {"m": 40, "n": 56, "k": 3000},
            right={
                "8 terms at a time": lambda a, b: in_steps(partial_products(a, b, 8)),
                "backwards": lambda a, b: a.flip(1) @ b.flip(0),
            },
            wrong={
                "in TF32": lambda a, b: cut_to_tf32(a) @ cut_to_tf32(b),
                "one term in the middle lost": lambda a, b: with_value(a, (..., 1500), 0) @ b,
            },
        ),
        "TF32 product": Group(
            P(torch.matmul, "a:f32[m,k] b:f32[k,n] -> f32[m,n]", precision="tf32"),
            {"m": 40, "n": 56, "k": 3000},
            right={"in TF32": lambda a, b: cut_to_tf32(a) @ cut_to_tf32(b)},
            wrong={"in bf16": lambda a, b: a.bfloat16().float() @ b.bfloat16().float()},
        ),
        "f16 product": Group(
            P(torch.matmul, "a:f16[m,k] b:f16[k,n] -> f16[m,n]"),
            {"m": 48, "n": 40, "k": 4096},
            right={
                "sums in f32": lambda a, b: in_steps(partial_products(a, b, 64)).half(),
                "split in 4, joined in f16": lambda a, b: in_steps(
                    partial_products(a, b, 1024), torch.float16
                ),
            },
            wrong={
                "sums in f16": lambda a, b: in_steps(partial_products(a, b, 16), torch.float16),
                "last term lost": lambda a, b: (a[:, :-1].float() @ b[:-1].float()).half(),
            },
        ),
        "f16 product, f16 sums": Group(
            P(torch.matmul, "a:f16[m,k] b:f16[k,n] -> f16[m,n]", precision="f16"),
            {"m": 48, "n": 40, "k": 4096},
            right={"sums in f16": lambda a, b: in_steps(partial_products(a, b, 16), torch.float16)},
            wrong={"last term lost": lambda a, b: (a[:, :-1].float() @ b[:-1].float()).half()},
        ),
        "mean": Group(
            P(lambda x: x.float().mean().to(x.dtype), "x:bf16[n] -> bf16[]"),
            {"n": 50_000},
            right={"by blocks": lambda x: (in_steps(x.split(500)).sum() / len(x)).bfloat16()},
            wrong={"last block lost": lambda x: (x[:-80].float().sum() / len(x)).bfloat16()},
        ),
        "running sum": Group(
            P(lambda x: x.cumsum(-1), "x:f32[m,n] -> f32[m,n]"),
            {"m": 4, "n": 1024},
            right={"by a matrix": lambda x: x @ x.new_ones(1024, 1024).triu()},
            wrong={"exclusive": lambda x: x.cumsum(-1) - x},
        ),
        "minimum": Group(
            P(lambda x: x.amin(-1), "x:f32[m,n] -> f32[m]"),
            {"m": 32, "n": 500},
            right={"by topk": lambda x: x.topk(1, largest=False).values[:, 0]},
            wrong={"starts at 0": lambda x: x.amin(-1).clamp_max(0)},
        ),
        "gelu": Group(
            P(F.gelu, "x:f32[n] -> f32[n]"),
            {"n": 10_000},
            right={"by erf": lambda x: x / 2 * (1 + torch.erf(x / math.sqrt(2)))},
            wrong={"by tanh": lambda x: F.gelu(x, approximate="tanh")},
        ),
        "f16 gelu": Group(
            P(F.gelu, "x:f16[n] -> f16[n]"),
            {"n": 10_000},
            right={"by tanh": lambda x: F.gelu(x, approximate="tanh")},
            wrong={"by sigmoid": lambda x: x * torch.sigmoid(1.702 * x)},
        ),
        "positions": Group(
            P(lambda x: wave(x, lambda i: 1e4**-i), "x:f32[s,d] -> f32[s,d]"),
            {"s": 3000, "d": 16},
            right={"by exp": lambda x: wave(x, lambda i: torch.exp(-math.log(1e4) * i))},
            wrong={"rates in f16": lambda x: wave(x, lambda i: (1e4**-i).half().float())},
        ),
        "top 4": Group(
            P(lambda x: x.topk(4).indices, "x:bf16[m,n] -> i64[m,4]"),
            {"m": 100, "n": 999},
            right={"by sorting": lambda x: x.argsort(descending=True, stable=True)[:, :4]},
            wrong={"rising": lambda x: x.topk(4).indices.flip(-1)},
        ),
        "gelu of one": Group(
            P(F.gelu, "x:f32[n] -> f32[n]"),
            {"n": 1},
            right={"by erf": lambda x: x / 2 * (1 + torch.erf(x / math.sqrt(2)))},
        ),
        "tanh": Group(
            P(torch.tanh, "x:f32[n] -> f32[n]"),
            {"n": 10_000},
            right={"by sigmoid": lambda x: 2 * torch.sigmoid(2 * x) - 1},
            wrong={"overflows": lambda x: ((2 * x).exp() - 1) / ((2 * x).exp() + 1)},
        ),
        "layer norm": Group(
            P(lambda x, w: F.layer_norm(x, w.shape, w), "x:bf16[m,n] w:bf16[n] -> bf16[m,n]"),
            {"m": 33, "n": 512},
            right={
                "in f32": normalise,
                "in bf16": lambda x, w: normalise(x, w, dtype=torch.bfloat16),
            },
            wrong={
                "no epsilon": lambda x, w: normalise(x, w, eps=0),
                "not centred": lambda x, w: normalise(x, w, centre=False),
            },
        ),
        "f32 layer norm": Group(
            P(lambda x, w: F.layer_norm(x, w.shape, w), "x:f32[m,n] w:f32[n] -> f32[m,n]"),
            {"m": 33, "n": 2048},
            right={"two passes": normalise},
            wrong={
                "sample variance": lambda x, w: normalise(x, w, correction=1),
                "another epsilon": lambda x, w: normalise(x, w, eps=1e-6),
            },
        ),
        "attention": Group(
            P(exact_attention, "q:bf16[h,s,d] k:bf16[h,s,d] v:bf16[h,s,d] -> bf16[h,s,d]"),
            {"h": 2, "s": 160, "d": 48},
            right={
                "online": online_attention,
                "q scaled first": lambda q, k, v: online_attention(q, k, v, prescale=True),
                "torch's": lambda q, k, v: F.scaled_dot_product_attention(
                    q[None], k[None], v[None]
                )[0],
            },
            wrong={
                "not corrected": lambda q, k, v: online_attention(q, k, v, correct=False),
                "first key lost": lambda q, k, v: online_attention(q, k[:, 1:], v[:, 1:]),
                "scale of 64": lambda q, k, v: online_attention(q, k, v, scale=1 / 8),
            },
        ),
        "rope": Group(
            P(rotate, "x:f16[s,d] cos:f16[s,d//2] in -1..1 sin:f16[s,d//2] in -1..1 -> f16[s,d]"),
            {"s": 70, "d": 64},
            right={"in f32": lambda x, c, s: rotate(x.float(), c.float(), s.float()).half()},
            wrong={"the other way": lambda x, c, s: rotate(x, c, s, -1)},
        ),
        "mask": Group(
            P(
                lambda x, keep: x.masked_fill(~keep, -math.inf),
                "x:f32[m,n] keep:bool[m,n] -> f32[m,n]",
            ),
            {"m": 9, "n": 65},
            right={"by adding": lambda x, keep: x + keep.float().log()},
            wrong={
                "finite": lambda x, keep: x.masked_fill(~keep, -1e30),
                "NaN": lambda x, keep: x.masked_fill(~keep, math.nan),
            },
        ),
        "finite mask": Group(
            P(lambda x, keep: (2 * x).where(keep, -1e30), "x:f32[m,n] keep:bool[m,n] -> f32[m,n]"),
            {"m": 9, "n": 65},
            right={"by adding": lambda x, keep: (x + x).masked_fill(~keep, -1e30)},
            wrong={"not doubled": lambda x, keep: x.where(keep, -1e30)},
        ),
        "root": Group(
            P(torch.sqrt, "x:f32[n] -> f32[n]"),
            {"n": 3000},
            right={"by a power": lambda x: x.double().pow(0.5).float()},
            wrong={"of the magnitude": lambda x: x.abs().sqrt()},
        ),
        "descent": Group(
            P(lambda p, g: p.sub_(g, alpha=1e-4), "p:bf16[n] g:bf16[n] -> ()", mutates="p"),
            {"n": 3000},
            right={"in f32": lambda p, g: p.copy_(p.float() - 1e-4 * g.float())},
            wrong={"idle": lambda p, g: None, "ascent": lambda p, g: p.add_(g, alpha=1e-4)},
        ),
        "decay": Group(
            P(lambda p: p.mul_(1 - 1e-6), "p:f32[n] -> ()", mutates="p"),
            {"n": 3000},
            right={"by subtracting": lambda p: p.sub_(1e-6 * p)},
            wrong={"idle": lambda p: None},
        ),
        "AdamW": Group(
            P(adamw, "p:f32[n] g:f32[n] m:f32[n] v:f32[n] in 0..1 -> ()", mutates=["p", "m", "v"]),
            {"n": 3000},
            right={
                "one subtraction": lambda p, g, m, v: adamw(p, g, m, v, fused=True),
                "decay by dividing": lambda p, g, m, v: adamw(p.div_(1 + 1e-5), g, m, v, decay=0),
            },
            wrong={
                "no decay": lambda p, g, m, v: adamw(p, g, m, v, decay=0),
                "decays twice": lambda p, g, m, v: adamw(p, g, m, v, decay=0.02),
            },
        ),
        "argmax": Group(
            P(lambda x: x.argmax(-1), "x:bf16[m,n] -> i64[m]"),
            {"m": 64, "n": 1000},
            right={"last of a tie": last_argmax},
            wrong={
                "of the magnitude": lambda x: x.abs().argmax(-1),
                "last column lost": lambda x: x[:, :-1].argmax(-1),
            },
        ),
        "quantiser": Group(
            P(quantise, "x:f32[m,n] scale:f32[m,1] in 0.01..0.1 -> i8[m,n]"),
            {"m": 200, "n": 500},
            right={"by the reciprocal": lambda x, scale: quantise(x * (1 / scale), 1)},
            wrong={
                "truncates": lambda x, scale: quantise(x, scale, torch.trunc),
                "wraps": lambda x, scale: (x / scale).round().int().to(torch.int8),
            },
        ),
        "fake quantiser": Group(
            P(lambda x: (x / 0.1).round() * 0.1, "x:f32[n] -> f32[n]"),
            {"n": 100_000},
            right={"by the reciprocal": lambda x: (x * 10).round() / 10},
            wrong={"identity": lambda x: x.clone()},
        ),
        "fp8": Group(
            P(lambda x: (x * 3).clamp(-448, 448).to(torch.float8_e4m3fn), "x:f32[n] -> f8e4m3[n]"),
            {"n": 10_000},
            right={"by dividing": lambda x: (x / (1 / 3)).clamp(-448, 448).to(torch.float8_e4m3fn)},
            wrong={
                "through e5m2": lambda x: (
                    (x * 3).clamp(-448, 448).to(torch.float8_e5m2).float().to(torch.float8_e4m3fn)
                )
            },
        ),
        "comparison": Group(
            P(torch.gt, "a:f32[n] b:f32[n] -> bool[n]"),
            {"n": 1000},
            right={"turned round": lambda a, b: b < a},
            wrong={"or equal": torch.ge},
        ),
        "integers": Group(
            P(lambda a, b: a // b, "a:i64[n] b:i64[n] in 1..50 -> i64[n]"),
            {"n": 1000},
            right={
                "by the remainder": lambda a, b: (
                    a.div(b, rounding_mode="trunc") - (a.fmod(b) < 0).long()
                )
            },
            wrong={
                "towards zero": lambda a, b: a.div(b, rounding_mode="trunc"),
                "in 32 bits": lambda a, b: (a.int() // b.int()).long(),
            },
        ),
        "cross entropy": Group(
            P(
                lambda x, y: F.cross_entropy(x, y, reduction="none"),
                "x:f32[m,v] y:i64[m] in 0..v -> f32[m]",
            ),
            {"m": 50, "v": 333},
            right={"by gathering": lambda x, y: x.logsumexp(1) - x.gather(1, y[:, None])[:, 0]},
            wrong={
                "last class lost": lambda x, y: F.cross_entropy(
                    x, y.clamp_max(331), reduction="none"
                )
            },
        ),
        "two outputs": Group(
            P(lambda x: torch.var_mean(x, -1), "x:f32[m,n] -> var:f32[m] mean:f32[m]"),
            {"m": 20, "n": 700},
            right={"apart": lambda x: (x.var(-1), x.mean(-1))},
            wrong={
                "swapped": lambda x: (x.mean(-1), x.var(-1)),
                "one only": lambda x: x.var(-1),
            },
        ),
    }
