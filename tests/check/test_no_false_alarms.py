"""Right code that nobody here wrote."""

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import kernellab as kl

gpu = pytest.mark.gpu
SHAPES = ["m=n=k=1024", "m=16 n=512 k=65536", "m=129 n=65 k=1000", "m=1 n=4096 k=4096"]


def assert_all_right(result):
    assert {run.verdict for run in result.runs} == {"right"}, result
    assert not any(run.warnings or run.notes for run in result.runs), result


@gpu
@pytest.mark.parametrize("dtype", ["f64", "f32", "tf32", "f16", "bf16"])
def test_cublas(dtype):
    assert_all_right(kl.check("gemm", "cublas", "torch", cases=SHAPES, dtype=dtype))


@gpu
@pytest.mark.parametrize(
    ("types", "fn"),
    [
        ("f16 f32", lambda a, b: torch.mm(a, b, out_dtype=torch.float32)),
        ("bf16 f32", lambda a, b: torch.mm(a, b, out_dtype=torch.float32)),
        ("i8 i32", torch._int_mm),
        *(
            (
                f"f8e4m3 {name}",
                lambda a, b, dtype=dtype, fast=fast: torch._scaled_mm(
                    a,
                    b,
                    *torch.ones(2, 4, device="cuda")[:, 0],
                    out_dtype=dtype,
                    use_fast_accum=fast,
                ),
            )
            for name, dtype, fast in [("bf16", torch.bfloat16, True), ("f32", torch.float32, False)]
        ),
    ],
)
def test_cublas_with_mixed_types(types, fn):
    narrow, wide = types.split()
    dtype = {"f32": torch.float32, "bf16": torch.bfloat16, "i32": torch.int32}[wide]
    problem = kl.Problem(
        lambda a, b: (a.double() @ b.double()).to(dtype),
        f"a:{narrow}[m,k] b:{narrow}[n,k].T -> {wide}[m,n]",
    )
    assert_all_right(kl.check(problem, fn, cases=["m=n=k=512", "m=n=128 k=16384"]))


@pytest.mark.parametrize("dtype", ["f32", "tf32", "f16", "bf16"])
@pytest.mark.parametrize("backward", [False, True])
def test_convolutions(dtype, backward, device):
    def convolve(x, w):
        if dtype == "f32":
            torch.backends.cudnn.allow_tf32 = False
        return F.conv2d(x, w, padding=w.size(-1) // 2)

    def searched(x, w):
        torch.backends.cudnn.benchmark = True
        return convolve(x.contiguous(memory_format=torch.channels_last), w)

    problem = kl.Problem(
        lambda x, w: F.conv2d(x, w, padding=w.size(-1) // 2),
        "x:T[b,c,s,s] w:T[o,c,r,r] -> T[b,o,s,s]",
    )
    on_gpu = device == "cuda"
    cases = "b=8 c=o=64 s=28 r=3,7" if on_gpu else "b=2 c=o=4 s=9 r=3"
    impls = [convolve, searched] if on_gpu else [convolve]
    options = {"dtype": dtype, "backward": backward, "device": device}
    assert_all_right(kl.check(problem, impls, cases=cases, **options))


def attention(q, k, v, causal):
    scores = q @ k.mT / q.size(-1) ** 0.5
    future = torch.ones_like(scores, dtype=torch.bool).triu(1) & causal
    return scores.masked_fill(future, -torch.inf).softmax(-1) @ v


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_fused_attention(dtype, backward, device):
    def by(backend):
        def fused(q, k, v, causal):
            with sdpa_kernel(backend):
                return F.scaled_dot_product_attention(q, k, v, is_causal=causal)

        return fused

    names = ["FLASH", "CUDNN", "EFFICIENT"] if device == "cuda" else ["FLASH"]
    impls = {name: by(getattr(SDPBackend, f"{name}_ATTENTION")) for name in names}
    tensor = "T[b,h,s,d]"
    problem = kl.Problem(attention, f"q:{tensor} k:{tensor} v:{tensor} causal:bool -> {tensor}")
    sizes = "b=2 h=4 s=1024,200 d=128" if device == "cuda" else "b=1 h=1 s=70 d=32"
    options = {"dtype": dtype, "backward": backward, "device": device}
    assert_all_right(kl.check(problem, impls, cases=f"{sizes} causal=0,1", **options))


@gpu
@pytest.mark.parametrize("name", ["softmax", "layer_norm", "gelu"])
def test_torch_compile(name, write):
    write(
        "k.py",
        """
        import torch, torch.nn.functional as F, kernellab as kl
        one, three = "x:T[m,n] -> T[m,n]", "x:T[m,n] w:T[n] b:T[n] -> T[m,n]"
        softmax = kl.Problem(lambda x: x.softmax(-1), one)
        gelu = kl.Problem(lambda x: F.gelu(x), one)
        layer_norm = kl.Problem(lambda x, w, b: F.layer_norm(x, w.shape, w, b), three)
        for name in ("softmax", "gelu", "layer_norm"):
            globals()[f"compiled_{name}"] = torch.compile(globals()[name].reference)
        """,
    )
    result = kl.check(
        f"k.py:{name}", f"k.py:compiled_{name}", cases="m=257 n=4099", dtype="f32,bf16"
    )
    assert_all_right(result)
