import pytest

import kernellab as kl


def verdicts(result, impl):
    return {run.verdict for run in result.runs if run.impl == impl}


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("problem", "dtype"),
    [("add", "f32"), ("add", "bf16"), *(("gemm", t) for t in ("f16", "bf16", "tf32", "f32"))],
)
def test_every_kernel_is_right_on_awkward_sizes(problem, dtype):
    result = kl.check(problem, dtype=dtype)
    assert result.ok, result
    assert verdicts(result, "triton") == {"right"}


@pytest.mark.parametrize(("problem", "case"), [("add", "n=1025"), ("gemm", "m=130 n=72 k=40")])
def test_triton_kernels_take_every_layout(problem, case, device):
    layouts = "contiguous,padded,strided,misaligned"
    result = kl.check(problem, "triton", cases=case, layout=layouts, device=device)
    assert [run.verdict for run in result.runs] == ["right"] * 4, result
