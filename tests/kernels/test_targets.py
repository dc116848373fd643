"""A bundled kernel is offered only on the GPUs where its code is sound.

benchmarks/targets.py compiles each for every target. Here each is compiled for one target of each
family that it has its own code for, and for those on which it comes nearest to spilling or failing.
test_compiling.py has Hopper. Of grouped_gemm, test_inference.py has only that.
"""

import importlib.util

import pytest

import kernellab as kl

pytestmark = pytest.mark.usefixtures("shared_builds")

MOST_SPILL_BYTES = 512
AMD = "gfx942"
BEFORE_AMPERE = f"sm_75 {AMD}"


@pytest.mark.parametrize(
    ("problem", "dtype", "impl", "offered", "left_out"),
    [
        ("add", "f32", "triton", "sm_75 gfx950", ""),
        ("add", "f32", "cutile", "sm_121", BEFORE_AMPERE),
        ("add", "f32", "cuda", "sm_75", AMD),
        # gemm_nt and batched_gemm have the same kernels.
        ("gemm", "f16", "triton", "sm_86 sm_100 sm_120 gfx950", "sm_75"),
        ("gemm", "f32", "triton", "sm_75 gfx942", ""),
        ("gemm", "f16", "cutile", "sm_86 sm_100", BEFORE_AMPERE),
        ("gemm", "f32", "cutile", "sm_86 sm_120", BEFORE_AMPERE),
        ("gemm", "f16", "cuda", "sm_86", BEFORE_AMPERE),
        ("gemv", "f32", "triton", "sm_75 gfx942", ""),
        ("gemv", "f32", "cuda", "sm_75", AMD),
        ("softmax", "f16", "triton", "sm_75 gfx942", ""),
        ("softmax", "f16", "cutile", "sm_100", BEFORE_AMPERE),
        ("softmax", "f16", "cuda", "sm_86 sm_100 sm_120", BEFORE_AMPERE),
        ("rms_norm", "f16", "triton", "sm_75 gfx950", ""),
        ("rms_norm", "f16", "cuda", "sm_86 sm_120", BEFORE_AMPERE),
        ("attention", "f16", "triton", "sm_86 sm_100 gfx942", "sm_75"),
        ("attention", "f16", "cuda", "sm_120", BEFORE_AMPERE),
        ("scaled_gemm", "f8e4m3", "triton", "sm_89", f"sm_80 {AMD}"),
        ("paged_attention", "bf16", "cuda", "sm_86", BEFORE_AMPERE),
    ],
)
def test_it_is_sound_on_the_targets_that_it_is_offered_on(
    problem, dtype, impl, offered, left_out, require, require_triton
):
    require_triton((3, 7), "compiling for every target")
    require(impl != "cutile" or importlib.util.find_spec("cuda.tile"), "cuTile")
    expected = dict.fromkeys(offered.split(), "compiled")
    expected |= dict.fromkeys(left_out.split(), "unsupported")
    result = kl.compile(problem, impl, dtype=dtype, target=list(expected))
    assert {(run.device, run.verdict) for run in result.runs} == expected.items(), result
    assert not [o for run in result.runs for o in run.expectations if o.state == "missed"], result
    for binary in result.binaries:
        assert binary.resources.spill_bytes <= MOST_SPILL_BYTES, result
        assert binary.resources.occupancy > 0, result
