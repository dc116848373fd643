"""A bundled kernel is offered only on the GPUs where its code is sound."""

import importlib.util

import pytest

import kernellab as kl
from kernellab._model.binary import TARGETS

# With and without the suffix "a", the code is the same.
EVERY_TARGET = [name for name in TARGETS if not name.endswith("a")]
MOST_SPILL_BYTES = 512
NOT_NVIDIAS = {"gfx942", "gfx950"}
BEFORE_AMPERE = {"sm_75", *NOT_NVIDIAS}


@pytest.mark.parametrize(
    ("problem", "dtype", "impl", "left_out"),
    [
        ("add", "f32", "triton", set()),
        ("add", "f32", "cutile", BEFORE_AMPERE),
        ("add", "f32", "cuda", NOT_NVIDIAS),
        # gemm_nt and batched_gemm have the same kernels.
        ("gemm", "f16", "triton", {"sm_75"}),
        ("gemm", "f32", "triton", set()),
        ("gemm", "f16", "cutile", BEFORE_AMPERE),
        ("gemm", "f32", "cutile", BEFORE_AMPERE),
        ("gemm", "f16", "cuda", BEFORE_AMPERE),
        ("gemv", "f32", "triton", set()),
        ("gemv", "f32", "cuda", NOT_NVIDIAS),
        ("softmax", "f16", "triton", set()),
        ("softmax", "f16", "cutile", BEFORE_AMPERE),
        ("softmax", "f16", "cuda", BEFORE_AMPERE),
        ("rms_norm", "f16", "triton", set()),
        ("rms_norm", "f16", "cuda", BEFORE_AMPERE),
        ("attention", "f16", "triton", {"sm_75"}),
        ("attention", "f16", "cuda", BEFORE_AMPERE),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_is_sound_on_each_target_that_it_is_offered_on(
    problem, dtype, impl, left_out, require, require_triton
):
    require_triton((3, 7), "compiling for every target")
    require(impl != "cutile" or importlib.util.find_spec("cuda.tile"), "cuTile")
    result = kl.compile(problem, impl, dtype=dtype, target=EVERY_TARGET)
    assert {run.device for run in result.runs if run.verdict != "compiled"} == left_out, result
    assert {run.verdict for run in result.runs} <= {"compiled", "unsupported"}, result
    assert not [o for run in result.runs for o in run.expectations if o.state == "missed"], result
    for binary in result.binaries:
        assert binary.resources.spill_bytes <= MOST_SPILL_BYTES, result
        assert binary.resources.occupancy > 0, result
