"""Problems from example arguments, modules and operators."""

import pytest
import torch
import torch.nn.functional as F

import kernellab as kl


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype)


def verdicts(problem, *impls, **options):
    named = {str(i): impl for i, impl in enumerate(impls)}
    result = kl.check(problem, named, **{"cases": problem.cases, **options})
    return [run.verdict for run in result.runs]


def rms_norm(x, w, eps=1e-6):
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * w


def loss(logits, y):
    return F.cross_entropy(logits.float(), y)


def swiglu(x):
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


TARGETS = torch.tensor([3, -100, 0, 9, 7, 7, 1, 8] * 2)
SIGNATURES = [
    (
        rms_norm,
        (randn(8, 48, dtype=torch.bfloat16), randn(48, dtype=torch.bfloat16), 1e-5),
        "x:T[m,n] w:T[n] eps:float=1e-05 -> T[m,n]",
    ),
    (torch.matmul, (randn(6, 20), randn(9, 20).T), "x:T[m,k] y:T[n,k].T -> T[m,n]"),
    (
        loss,
        (randn(16, 10), TARGETS),
        "logits:T[m,n] y:i64[m] in 0..min(n,m) or -100 -> f32[]",
    ),
    (
        lambda cache, slots, x: cache.index_copy(0, slots, x),
        (randn(30, 4), torch.tensor([7, 29, 0, 3, 11]), randn(5, 4)),
        "cache:T[m,k] slots:i64[n] in 0..m unique x:T[n,k] -> T[m,k]",
    ),
    (
        lambda x, starts, longest: torch.stack([p.sum() for p in x.tensor_split(starts[1:-1])]),
        (randn(20), torch.tensor([0, 3, 12, 20]), 9),
        "x:T[20] starts:i64[4] splits 20 longest:int=20 -> T[3]",
    ),
    (torch.conj_physical, randn(5, 6, dtype=torch.complex64).T, "x:c64[n,m].T -> c64[m,n]"),
    (swiglu, randn(6, 64), "x:T[n,64] -> T[n,32]"),
    (lambda x: torch.cat([x, x]).flatten(), randn(3, 7), "x:T[m,n] -> T[2*m*n]"),
    (lambda p: p.log(), torch.linspace(0.1, 0.9, 50), "p:T[n] in 0.05..1 -> T[n]"),
    (lambda g: g.exp(), torch.linspace(-2, -1, 8), "g:T[n] in -4..-0.5 -> T[n]"),
    (lambda g: g.exp(), torch.linspace(-2, -1, 3), "g:T[n] -> T[n]"),
    (lambda x, g: x.add_(g), (randn(20), randn(20)), "x:T[n] g:T[n] -> T[n]"),
]


@pytest.mark.parametrize(("reference", "example", "signature"), SIGNATURES)
def test_the_signature_is_written_and_can_be_pasted(reference, example, signature):
    problem = kl.Problem(reference, example=example)
    assert problem.signature == signature
    name = repr(problem).removeprefix("kl.Problem(").partition(",")[0]
    pasted = eval(repr(problem).replace(name, "reference", 1), {"kl": kl, "reference": reference})
    assert verdicts(pasted, lambda *inputs: reference(*inputs)) == ["right"]


def test_other_sizes_and_types_are_checked_and_the_example_is_timed(device):
    problem = kl.Problem(rms_norm, example=(randn(8, 64).to(device), randn(64).to(device)))

    def whole_tiles(x, w):
        return x * (x[:, : len(w) // 32 * 32].square().mean(-1, True) + 1e-6).rsqrt() * w

    assert not kl.check(problem, whole_tiles, device=device)
    assert verdicts(problem, whole_tiles, dtype="bf16", device=device) == ["right"]
    result = kl.bench(problem, rounds=3, device=device)
    assert [run.case for run in result.runs if run.time_us] == [{"m": 8, "n": 64}]


def test_flops_follow_from_the_reference():
    assert kl.Problem(torch.matmul, example=(randn(6, 20), randn(20, 9))).flops == "2*m*k*n"


def test_nested_arguments_keywords_and_strides_reach_every_function():
    def reference(x, kv, *, mode, scale):
        return {"out": x * kv[0] + kv[1] * scale if mode == "fma" else None}

    def mine(x, kv, *, scale, mode):
        assert x.is_contiguous(memory_format=torch.channels_last)
        assert not kv[1].stride(0)
        return {"out": torch.addcmul(kv[1] * scale, x, kv[0])}

    x = randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    kv = randn(5), randn(1, 3, 1, 1).expand(2, 3, 1, 1)
    problem = kl.Problem(reference, example=(x, kv, {"mode": "fma", "scale": 0.5}))
    assert verdicts(problem, mine, lambda x, kv, **_: {"out": x * kv[0]}) == ["right", "wrong"]


class Normed(torch.nn.Module):
    def __init__(self, is_trained=True):
        super().__init__()
        self.gain, self.is_trained = torch.nn.Parameter(torch.ones(48)), is_trained

    def forward(self, x):
        return rms_norm(x, self.gain if self.is_trained else self.gain.detach())


@pytest.mark.parametrize(
    "stated", [{"example": randn(8, 48)}, {"signature": "x:T[n,48] -> T[n,48]"}]
)
def test_a_modules_parameters_are_inputs_with_gradients(stated, device):
    module = torch.nn.RMSNorm(48, 1e-6)
    problem = kl.Problem(module, **stated, cases="n=8")
    assert "weight:T[48] in 0.5..1.5" in problem.signature
    impls = {
        Normed(): "right",
        lambda x, w: rms_norm(x, w): "right",
        lambda x: rms_norm(x, module.weight): "right",
        lambda x: rms_norm(x, 1): "wrong",
        Normed(is_trained=False): "wrong",
    }
    found = verdicts(problem, *impls, backward=True, dtype="bf16", device=device)
    assert found == list(impls.values())


def test_a_new_norms_running_statistics_are_varied():
    norm = torch.nn.BatchNorm1d(16).eval()
    impls = {
        torch.nn.BatchNorm1d(16).eval(): "right",
        lambda x, w, b: F.batch_norm(x, norm.running_mean, norm.running_var, w, b): "right",
        lambda x, w, b: x * (1 + norm.eps) ** -0.5 * w + b: "wrong",
    }
    named = {str(at): impl for at, impl in enumerate(impls)}
    problem = kl.Problem(norm, example=randn(8, 16))
    runs = kl.check(problem, named, cases="n=8", dtype="bf16").runs
    assert [run.verdict for run in runs] == list(impls.values())
    assert (runs[0].warnings, "running statistics" in runs[2].reason) == ([], True)
    assert not norm.running_mean.any()


def test_a_constant_buffer_is_a_warning():
    net = torch.nn.Sequential(torch.nn.BatchNorm1d(16), torch.nn.BatchNorm1d(16).eval())
    net.register_buffer("gate", torch.ones(16))
    (run,) = kl.check(kl.Problem(net, "x:T[n,16] -> T[n,16]"), net, cases="n=8").runs
    (constant,) = run.warnings
    assert (run.verdict, "ignores gate may pass" in constant) == ("right", True)


def test_grads_names_the_gradients_that_are_judged():
    def frozen(x, w):
        return rms_norm(x, w.detach())

    for grads, verdict in (("x", "right"), ((), "wrong")):
        problem = kl.Problem(rms_norm, example=(randn(8, 48), randn(48)), grads=grads)
        assert verdicts(problem, frozen, backward=True) == [verdict]
    with pytest.raises(kl.UsageError, match="grads: 'y' is no input"):
        kl.Problem(rms_norm, example=(randn(8, 48), randn(48)), grads="y")


def test_an_operator_is_a_reference(write):
    problem = kl.Problem(torch.ops.aten.silu.default, example=randn(50))
    result = kl.check(problem, F.silu, F.gelu, cases=problem.cases)
    assert [(run.verdict, run.notes) for run in result.runs] == [("right", []), ("wrong", [])]
    write(
        "k.py",
        """
        import torch, kernellab as kl

        @torch.library.custom_op("mine::twice", mutates_args=())
        def twice(x: torch.Tensor) -> torch.Tensor:
            return x + x

        problem = kl.Problem(twice, example=torch.randn(50))
        def good(x): return 2 * x
        def bad(x): return 3 * x
        """,
    )
    result = kl.check("k.py:problem", "k.py:good", "k.py:bad", cases="n=9")
    assert [run.verdict for run in result.runs] == ["right", "wrong"]


def test_a_problem_needs_one_of_the_two():
    for stated in ({}, {"signature": "x:f32[n] -> f32[n]", "example": randn(3)}):
        with pytest.raises(kl.UsageError, match="either a signature"):
            kl.Problem(torch.neg, **stated)
    with pytest.raises(kl.UsageError, match="no tensor among"):
        kl.Problem(torch.neg, example=(3,))


@pytest.mark.parametrize(("size", "stride"), [(40, 2), (41, 2), (41, 4), (32, 32)])
def test_a_strided_result_is_not_taken_for_an_offset_or_a_constant(size, stride):
    problem = kl.Problem(lambda x: x[:, ::stride] + 1, example=torch.randn(3, size))
    assert problem.signature == f"x:T[n,{size}] -> T[n,{-(-size // stride)}]"


def test_an_inference_tensor_is_not_taken_for_an_updated_one():
    with torch.inference_mode():
        x = torch.randn(8)
    assert not kl.Problem(torch.neg, example=x).mutates


def test_an_example_of_one_sign_says_that_the_other_was_not_tried():
    def run(example):
        problem = kl.Problem(torch.relu, example=example)
        return kl.check(problem, torch.clone, cases=problem.cases).runs[0]

    assert "Only the example's sign was tried for x" in run(torch.rand(99)).notes[0]
    assert run(torch.randn(99)).verdict == "wrong"


@pytest.mark.skipif(not hasattr(F, "grouped_mm"), reason="needs torch 2.10")
@pytest.mark.parametrize("first", [0, 3])
def test_the_offsets_of_a_grouped_product_are_the_ends_of_parts(first):
    def grouped(x, w, offs):
        return F.grouped_mm(x, w, offs=offs)

    def by_loop(x, w, offs):
        return torch.cat(
            [rows @ each for rows, each in zip(x.tensor_split(offs[:-1].long()), w, strict=True)]
        )

    def by_strict_bound(x, w, offs):
        return by_loop(x, w, offs.clamp_min(1))

    offs = torch.tensor([first, 9, 20], dtype=torch.int32)
    problem = kl.Problem(grouped, example=(randn(20, 16), randn(3, 16, 8), offs))
    assert "offs:i32[3] ends n" in problem.signature
    assert verdicts(problem, by_loop, by_strict_bound, device="cpu") == ["right", "wrong"]
