"""paged_attention, scaled_gemm and grouped_gemm. Small tiles let small cases take every path."""

from dataclasses import replace
from functools import partial

import pytest
import torch

import kernellab as kl
from kernellab.kernels import grouped_gemm, paged_attention, scaled_gemm

PACKAGES = {p.PROBLEM.reference.__name__: p for p in (paged_attention, scaled_gemm, grouped_gemm)}


@pytest.fixture(autouse=True)
def descriptors(require_triton):
    require_triton((3, 6), "these kernels' descriptors and tuples")


def kernel(problem, language="triton", **options):
    return partial(getattr(getattr(PACKAGES[problem], f"with_{language}"), problem), **options)


def require_sound(result, on_a_gpu):
    assert result.ok, result
    for run in result.runs:
        assert run.verdict == "right", result
        assert run.properties["strides"] in ("holds", "refuses"), result
        wanted = ["nan", "accuracy", *(["graph", "deterministic"] if on_a_gpu else [])]
        assert {run.properties[name] for name in wanted} == {"holds"}, result


@pytest.mark.parametrize(
    ("problem", "case", "options"),
    [
        ("paged_attention", "b=2 h=6 hk=2 d=8 s=3 m=4 p=9", {}),
        ("scaled_gemm", "m=20 n=136 k=144", {"tile": (32, 128, 2, 4, 3), "parts": 1}),
        ("scaled_gemm", "m=20 n=16 k=144 blocks=False", {"tile": (32, 32, 1, 4, 3), "parts": 2}),
        ("grouped_gemm", "t=24 e=3 n=20 k=24", {"tile": (16, 32, 16, 4, 3)}),
    ],
)
def test_it_is_right_and_has_its_properties(problem, case, options, device):
    result = kl.check(problem, kernel(problem, **options), cases=case, device=device)
    require_sound(result, device == "cuda")


def test_decoding_stops_at_the_end_of_a_part_and_reads_no_unused_slot(device):
    def with_nan_in_unused_slots(p, s, d):
        lens, table = torch.tensor([16, 17], dtype=torch.int32), torch.randperm(p).view(2, -1)
        is_used = torch.zeros(p, s, dtype=torch.bool)
        is_used[table] = (torch.arange(p // 2 * s) < lens[:, None]).view(2, -1, s)
        k, v = torch.randn(2, p, s, 1, d).where(is_used[..., None, None], torch.nan).bfloat16()
        return {"k": k, "v": v, "table": table.int(), "lens": lens}

    problem = replace(paged_attention.PROBLEM, inputs=with_nan_in_unused_slots)
    in_parts_of_16 = kernel("paged_attention", tile=(512, 16, 4, 5))
    case = "b=2 h=2 hk=1 d=16 s=6 m=3 p=6"
    runs = kl.check(problem, in_parts_of_16, "torch", cases=case, device=device).runs
    assert [run.verdict for run in runs] == ["right", "right"], runs
    queries_and_results, cache, table_and_lens = 2 * 128, 2 * 33 * 32, 4 * 6 + 4 * 2
    assert runs[0].bytes == queries_and_results + cache + table_and_lens
    assert runs[0].flops == 4 * 33 * 2 * 16


def test_an_expert_without_tokens_costs_no_bytes(require):
    require(hasattr(torch.nn.functional, "grouped_mm"), "torch 2.10")
    starts = torch.tensor([0, 0, 5, 5, 9], dtype=torch.int32)
    problem = replace(grouped_gemm.PROBLEM, inputs=lambda: {"starts": starts})
    [run] = kl.check(problem, "grouped_mm", cases="t=9 e=4 n=16 k=8", device="cpu").runs
    assert run.verdict == "right", run
    assert run.bytes == 2 * (9 * 8 + 2 * 16 * 8 + 9 * 16) + starts.nbytes


@pytest.mark.parametrize(("k", "blocks"), [(512, False), (128, True), (384, True), (512, True)])
def test_torch_takes_the_scales_as_the_problem_lays_them_out(k, blocks, require):
    require(hasattr(torch.nn.functional, "scaled_mm"), "torch 2.10")
    with torch.device("meta"):
        a, b = (torch.empty(rows, k, dtype=torch.float8_e4m3fn) for rows in (16, 256))
        depth = k // 128 if blocks else 1
        sa, sb = torch.empty(depth, 16), torch.empty(2 if blocks else 256, depth)
    out = scaled_gemm.PROBLEM.impls["scaled_mm"](a, b.T, sa.T, sb.T, blocks)
    assert (out.shape, out.dtype) == ((16, 256), torch.bfloat16)


@pytest.mark.parametrize("impl", ["triton", "cuda"])
@pytest.mark.parametrize("problem", PACKAGES)
def test_on_hopper_it_meets_its_expectations_and_does_not_spill(problem, impl):
    result = kl.compile(problem, impl, target="sm_90")
    [run] = result.runs
    assert run.verdict == "compiled", result
    assert result.ok, result
    assert sum(outcome.state == "held" for outcome in run.expectations) >= 3
    assert {binary.resources.spill_bytes for binary in result.binaries} == {0}


@pytest.mark.gpu
@pytest.mark.parametrize("language", ["triton", "cuda"])
@pytest.mark.parametrize(
    ("problem", "case"),
    [
        ("paged_attention", "b=9 h=28 hk=4 d=128 s=16 m=200 p=2000"),
        ("scaled_gemm", "m=2200 n=4104 k=2320 blocks=True"),
        ("scaled_gemm", "m=2200 n=4104 k=144 blocks=False"),
        ("grouped_gemm", "t=3000 e=37 n=2064 k=40,520"),
    ],
)
def test_every_tile_is_right_over_several_waves(problem, case, language):
    [(name, values)] = PACKAGES[problem].PROBLEM.impls[language].tune.items()
    impls = {str(value): kernel(problem, language, **{name: value}) for value in values}
    require_sound(kl.check(problem, impls, cases=case), on_a_gpu=True)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "case",
    [
        "b=1 h=8 hk=8 d=128 s=16 m=700 p=700",  # Every team has a part of one sequence.
        "b=700 h=4 hk=1 d=24 s=48 m=3 p=2100",  # Most sequences are not cut.
        "b=70 h=40 hk=2 d=104 s=5 m=9 p=640",  # A KV head needs two warps.
    ],
)
def test_the_cuda_decoding_shares_out_any_batch(case):
    require_sound(kl.check("paged_attention", "cuda", cases=case, dtype="f16"), on_a_gpu=True)
