import importlib.util

import pytest
import torch

import kernellab as kl
from kernellab.kernels import attention, paged_attention, softmax
from kernellab.kernels.gemm import with_cuda, with_triton

LAYOUTS = "contiguous,padded,strided,misaligned"


def require_right(result):
    assert {run.verdict for run in result.runs} == {"right"}, result
    assert result.ok, result


@pytest.fixture
def impl(request, require):
    require(request.param != "cutile" or importlib.util.find_spec("cuda.tile"), "cuTile")
    return request.param


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("problem", "impl", "dtype"),
    [
        *(("add", impl, "f32") for impl in ("triton", "cutile", "cuda", "cublas")),
        *(("gemm", impl, "bf16") for impl in ("triton", "cutile", "cuda", "cublas")),
        *(("gemm", "triton", dtype) for dtype in ("f16", "tf32", "f32")),
        *(("gemm_nt", impl, "f16") for impl in ("triton", "cutile", "cuda", "cublas")),
        ("gemm_nt", "triton", "tf32"),
        ("gemm", "cuda", "tf32"),
        *(("batched_gemm", impl, "f16") for impl in ("triton", "cuda", "cublas")),
        *(("gemv", impl, "f32") for impl in ("triton", "cuda", "cublas")),
        *(("softmax", impl, "bf16") for impl in ("triton", "cutile", "cuda")),
        *(("rms_norm", impl, "bf16") for impl in ("triton", "cuda")),
        *(("attention", impl, "bf16") for impl in ("triton", "cuda", "flash", "cudnn")),
        *(("paged_attention", impl, "bf16") for impl in ("triton", "cuda", "torch")),
        *(("scaled_gemm", impl, "f8e4m3") for impl in ("triton", "cuda", "scaled_mm")),
        *(("grouped_gemm", impl, "bf16") for impl in ("triton", "cuda", "grouped_mm")),
    ],
    indirect=["impl"],
)
def test_it_is_right_on_awkward_sizes(problem, impl, dtype):
    require_right(kl.check(problem, impl, dtype=dtype))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("problem", "case", "impl"),
    [
        (problem, case, impl)
        for problem, case, impls in (
            ("add", "n=5000", "triton cutile cuda"),
            ("gemm", "m=130 n=136 k=1000", "triton cutile cuda"),
            ("gemv", "m=130 k=3000", "triton cuda"),
            ("softmax", "m=40 n=3000", "triton cutile cuda"),
            ("rms_norm", "m=40 n=3000", "triton cuda"),
            ("attention", "b=2 h=2 s=300 d=64 causal=False,True", "triton cuda"),
        )
        for impl in impls.split()
    ],
    indirect=["impl"],
)
def test_it_has_the_properties_that_production_needs(problem, case, impl):
    wanted = "nan,accuracy,graph,deterministic"
    result = kl.check(problem, impl, cases=case, dtype="bf16", require=wanted)
    require_right(result)
    assert {run.properties["strides"] for run in result.runs} <= {"holds", "refuses"}, result


def test_a_causal_attention_keeps_a_nan_from_earlier_queries(device, require_triton):
    require_triton((3, 6), "interpreting descriptors with such strides")
    q, k, v = torch.randn(3, 1, 1, 70, 16, dtype=torch.float16, device=device)
    k[..., 68, 0] = v[..., 30, 1] = torch.nan
    wanted = torch.zeros_like(v, dtype=torch.bool)
    wanted[..., 68:, :] = wanted[..., 30:, 1] = True
    assert attention.attention(q, k, v, True).isnan().equal(wanted)
    impls = {"triton": attention.with_triton.attention} | (CUDA_ATTENTIONS if q.is_cuda else {})
    case = "b=1 h=1 s=70 d=16 causal=True"
    require_right(
        kl.check("attention", impls, cases=case, dtype="f16", device=device, require="nan")
    )


@pytest.mark.gpu
@pytest.mark.parametrize("impl", ["cutile", "cuda"], indirect=True)
@pytest.mark.parametrize(
    ("problem", "case"),
    [("add", "n=1025"), ("gemm", "m=130 n=136 k=200"), ("softmax", "m=9 n=1003,40001")],
)
def test_it_takes_every_layout(problem, case, impl):
    require_right(kl.check(problem, impl, cases=case, dtype="bf16", layout=LAYOUTS))


@pytest.mark.parametrize(
    ("problem", "case"),
    [
        ("add", "n=1025"),
        ("gemm", "m=130 n=72 k=40"),
        ("gemv", "m=5 k=2100"),
        ("softmax", "m=5 n=1000"),
        ("rms_norm", "m=5 n=1000"),
    ],
)
def test_triton_kernels_take_every_layout(problem, case, device):
    require_right(kl.check(problem, "triton", cases=case, layout=LAYOUTS, device=device))


@pytest.mark.parametrize(
    ("problem", "case"),
    [
        ("gemm_nt", "m=24 n=72 k=200"),
        ("batched_gemm", "batches=3 m=24 n=72,73 k=40"),
        ("softmax", "m=2 n=17000,33000"),
        ("rms_norm", "m=2 n=17000,33000"),
        ("attention", "b=1 h=2 s=150 d=24 causal=False,True"),
    ],
)
def test_the_other_paths_of_triton_kernels_are_right(problem, case, device, require_triton):
    if (problem, device) == ("attention", "cpu"):
        require_triton((3, 6), "interpreting descriptors with such strides")
    require_right(kl.check(problem, "triton", cases=case, device=device))


@pytest.mark.parametrize(("dtype", "n"), [("f16", 32768), ("f32", 16384), ("f32", 20000)])
def test_a_long_row_that_is_mostly_masked_has_a_softmax(dtype, n, device):
    def masked(m, n):
        x = torch.randn(m, n, dtype=torch.float16 if dtype == "f16" else torch.float32)
        return {"x": x.masked_fill(torch.arange(n) < n - 300, -torch.inf)}

    problem = kl.Problem(softmax.softmax, "x:T[m,n] -> T[m,n]", inputs=masked)
    case = {"m": 2, "n": n, "dtype": dtype}
    kernels = {"triton": softmax.with_triton.softmax}
    kernels |= {} if device == "cpu" else {"cuda": softmax.with_cuda.softmax}
    require_right(kl.check(problem, kernels, cases=case, device=device))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["f16", "f32"])
@pytest.mark.parametrize("problem", ["softmax", "rms_norm"])
def test_held_rows_may_be_shorter_than_a_pack_and_longer_than_a_cluster(problem, dtype):
    require_right(kl.check(problem, "cuda", cases="m=9 n=3,11,70001,500001,800000", dtype=dtype))


@pytest.mark.gpu
def test_the_cuda_rms_norm_takes_every_layout():
    cases = "m=9 n=1003,40000"
    require_right(kl.check("rms_norm", "cuda", cases=cases, dtype="bf16", layout=LAYOUTS))


def portable_attention(q, k, v, causal):
    return attention.with_cuda.attention(q, k, v, causal, portable=True)


CUDA_ATTENTIONS = {"own": attention.with_cuda.attention, "portable": portable_attention}


@pytest.mark.gpu
@pytest.mark.parametrize("case", ["b=3 h=50 s=100,600 d=24", "b=3 h=21 s=900 d=104"])
def test_the_cuda_attentions_are_right_over_several_waves(case):
    cases = f"{case} causal=False,True"
    require_right(kl.check("attention", CUDA_ATTENTIONS, cases=cases, dtype="f16"))


@pytest.mark.gpu
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("rise", [-30, 3, 30])
def test_the_cuda_attentions_follow_scores_that_rise_or_fall_along_the_keys(rise, causal):
    """By `rise` in 128 keys, for every other query. A small rise leaves the maximum behind."""
    torch.manual_seed(0)
    q, k, v = torch.randn(3, 1, 2, 1024, 64, dtype=torch.float16, device="cuda")
    q[..., 0] = 8 * (torch.arange(1024) % 2)
    k[..., 0] = torch.linspace(8 * rise, 0, 1024)
    exact = attention.attention(q.double(), k.double(), v.double(), causal)
    for kernel in CUDA_ATTENTIONS.values():
        torch.testing.assert_close(kernel(q, k, v, causal).double(), exact, atol=2e-3, rtol=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("problem", ["gemm", "gemm_nt"])
def test_a_deep_tf32_product_is_right_in_either_layout(problem):
    require_right(kl.check(problem, "triton", "cuda", cases="m=300 n=520 k=20000", dtype="tf32"))


def test_a_split_of_k_that_leaves_a_part_empty_is_right(device):
    def in_three(a, b):
        return with_triton.matmul(a, b, parts=3)

    cases = "batches=2 m=24 n=72,73 k=100"
    require_right(kl.check("batched_gemm", in_three, cases=cases, dtype="f16", device=device))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "tiles"), [("f16", with_cuda.SPACE["tile"]), ("tf32", with_cuda._TF32)]
)
def test_every_tile_of_the_cuda_gemm_is_right_over_several_waves(dtype, tiles):
    impls = {str(t): lambda a, b, tile=t: with_cuda.matmul(a, b, tile=tile) for t in tiles}
    # The shallow product ends a tile before the last one has been stored.
    cases = "batches=2 m=2200 n=1800 k=40,1032"
    require_right(kl.check("batched_gemm", impls, cases=cases, dtype=dtype))


@pytest.mark.gpu
@pytest.mark.parametrize("cluster", with_cuda._CLUSTERS, ids=str)
def test_a_cuda_gemm_in_a_graph_sees_what_the_one_before_it_stored(cluster):
    """Each starts before the last has ended. A permutation keeps the results exact."""
    x, order = torch.randn(442, 1096, dtype=torch.bfloat16, device="cuda"), torch.randperm(1096)
    weights = torch.eye(1096, dtype=x.dtype, device=x.device)[:, order].contiguous()

    def chain(x):
        for _ in range(20):
            x = with_cuda.matmul(x, weights, tile=(112, 192, *cluster))
        return x

    chain(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        last = chain(x)
    wanted = x.normal_()
    graph.replay()
    for _ in range(20):
        wanted = wanted[:, order]
    assert last.equal(wanted)


@pytest.mark.parametrize("language", [with_triton, with_cuda])
@pytest.mark.parametrize("empty", range(4), ids=["batches", "m", "k", "n"])
def test_an_empty_product_needs_no_launch(language, empty):
    batches, m, k, n = (0 if axis == empty else 8 for axis in range(4))
    a, b = torch.ones(batches, m, k), torch.ones(batches, k, n)
    assert language.matmul(a, b).equal(a @ b)


@pytest.mark.parametrize("language", [paged_attention.with_triton, paged_attention.with_cuda])
def test_decoding_no_sequence_needs_no_launch(language):
    q, pool = torch.ones(0, 2, 8), torch.ones(3, 4, 1, 8)
    table, lens = torch.ones(0, 3).int(), torch.ones(0).int()
    assert language.paged_attention(q, pool, pool, table, lens, 1.0).shape == q.shape


@pytest.mark.parametrize("impl", ["cutile"], indirect=True)
def test_the_cutile_gemm_is_not_offered_for_a_single_row_or_column(impl):
    result = kl.compile("gemm", impl, cases=["m=1 k=13 n=31", "m=7 k=13 n=1"], target="sm_90")
    assert [run.cause for run in result.runs] == ["requires", "requires"], result
