"""Faults that only a real GPU shows."""

import pytest
import torch

import kernellab as kl

pytestmark = pytest.mark.gpu

CUDA = r'''
    import torch
    import kernellab as kl

    SOURCE = """
    extern "C" __global__ void reverse(const float* x, float* out, int synchronise, int lag) {
      __shared__ float tile[256];
      int i = blockIdx.x * 256 + threadIdx.x;
      if (threadIdx.x < 32) { long long t = clock64(); while (clock64() - t < lag) {} }
      tile[threadIdx.x] = x[i];
      if (synchronise) __syncthreads();
      else { long long t = clock64(); while (clock64() - t < 100000) {} }
      out[i] = ((volatile float*) tile)[255 - threadIdx.x];
    }
    """
    problem = kl.Problem(lambda x: x.flip(-1), "x:f32[m,256] -> f32[m,256]")
    kernel = torch.cuda._compile_kernel(SOURCE, "reverse", nvcc_options=["-lineinfo"])
    calls = 0

    def launch(x, out, synchronise, lag):
        kernel(grid=(len(x), 1, 1), block=(256, 1, 1), args=[x, out, synchronise, lag])

    def right(x, out):
        launch(x, out, 1, 1000)

    def lucky(x, out):
        launch(x, out, 0, 0)

    def racy(x, out):
        """Its first warp is late, which shows the missing barrier, on one run in ten."""
        launch(x + 1, out, 1, 0)  # Leaves other values in shared memory.
        launch(x, out, 0, 400000 if __import__("random").random() < 0.1 else 0)
'''

TRITON = """
    import torch, triton, triton.language as tl

    @triton.jit
    def wild_kernel(out):
        tl.store(out + (1 << 40), 1.0)

    @triton.jit
    def endless_kernel(flag):
        while tl.load(flag, volatile=True) == 0:
            pass

    @triton.jit
    def overread_kernel(a, b, out, n):
        i = tl.program_id(0) * 32 + tl.arange(0, 32)
        tl.store(out + i, tl.load(a + i) + tl.load(b + i, i < n), i < n)

    def wild(a, b, out): wild_kernel[(1,)](out)
    def endless(a, b, out): endless_kernel[(1,)](torch.zeros(1, dtype=torch.int32, device="cuda"))
    def overreads(a, b, out): overread_kernel[(triton.cdiv(len(a), 32),)](a, b, out, len(a))
    def greedy(a, b): return torch.empty(1 << 40, device="cuda")
"""


def test_a_missing_barrier_that_shows_on_one_run_in_ten_is_wrong(write):
    write("k.py", CUDA)
    result = kl.check("k.py:problem", "k.py:racy", "k.py:right", cases={"m": 64})
    assert [run.verdict for run in result.runs] == ["wrong", "right"], result


def test_an_illegal_access_a_hang_and_greed_cost_one_verdict_each(write):
    write("k.py", TRITON)
    impls = ["k.py:wild", "k.py:endless", "k.py:greedy", "torch"]
    result = kl.bench("add", *impls, cases={"n": 1024}, timeout=10)
    assert [run.verdict for run in result.runs] == ["crashed", "timed-out", "crashed", "right"]
    assert "illegal memory access" in result.runs[0].reason
    assert "out of memory" in result.runs[2].reason
    assert result.runs[3].time_us


def test_memcheck_names_the_line_of_a_read_that_stays_within_the_alignment(write):
    write("k.py", TRITON)
    result = kl.check("add", "k.py:overreads", "triton", cases={"n": 33}, sanitize=True)
    assert [run.verdict for run in result.runs] == ["wrong", "right"], result
    assert "Invalid __global__ read" in result.runs[0].reason
    assert "k.py:16" in result.runs[0].reason


def test_racecheck_finds_a_race_that_never_shows(write):
    write("k.py", CUDA)
    (run,) = kl.check("k.py:problem", "k.py:lucky", cases={"m": 1}, sanitize=True).runs
    assert run.verdict == "wrong"
    assert "racecheck: Race reported" in run.reason


def test_tf32_is_named_and_is_right_once_stated():
    def with_tf32(a, b):
        torch.backends.cuda.matmul.allow_tf32 = True
        return a @ b

    case, signature = {"m=n=k": 1024}, "a:f32[m,k] b:f32[k,n] -> f32[m,n]"
    result = kl.check(kl.Problem(torch.matmul, signature), with_tf32, torch.mm, cases=case)
    assert [run.verdict for run in result.runs] == ["wrong", "right"]
    assert "TF32" in result.runs[0].reason
    assert 'precision="tf32"' in result.runs[0].reason
    assert kl.check(kl.Problem(torch.matmul, signature, precision="tf32"), with_tf32, cases=case).ok


def test_tensor_cores_are_right_on_squares_whose_axes_share_a_name():
    def widened(a, b):
        return torch.mm(a, b, out_dtype=torch.float32)

    problem = kl.Problem(lambda a, b: a.float() @ b.float(), "a:f16[n,n] b:f16[n,n] -> f32[n,n]")
    result = kl.check(problem, widened, cases={"n": 8192})
    assert [run.verdict for run in result.runs] == ["right"], result


def test_a_case_that_fills_a_third_of_the_gpu_is_checked_another_way():
    n = torch.cuda.get_device_properties(0).total_memory // 3 // 6

    def last_is_lost(a, b, out):
        torch.add(a[:-1], b[:-1], out=out[:-1])

    result = kl.check("add", "triton", last_is_lost, cases={"n": n}, dtype="bf16")
    assert [run.verdict for run in result.runs] == ["right", "wrong"], result
    assert "in pieces" in result.runs[0].checked_against
    assert "does not fit in memory" in result.runs[0].notes[0]
    assert f"element {n - 1}" in result.runs[1].reason
