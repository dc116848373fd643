"""Source folders for the GPU: real nvcc everywhere, and real launches where there is a GPU."""

import ctypes
import itertools
import json
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import kernellab as kl
from kernellab._formats.sporkbench import cublas
from kernellab._toolchains import exo
from kernellab._toolchains.nvcc import LAST_ERROR


@pytest.fixture
def folder(example, require):
    require(exo.find("nvcc"), "nvcc")
    return example("cuda")


def renamed(folder, architecture):
    for path in folder.glob("exocc_*"):
        path.rename(path.with_name(path.name.replace("Sm80", architecture)))
    shutil.rmtree(folder / "bin")


def test_sm80_code_is_built_once_for_ampere_and_hopper(folder, started):
    started.clear()
    result = kl.compile(folder, target="sm_80,sm_90,sm_100", out="build")
    assert [run.verdict for run in result.runs] == ["compiled", "compiled", "unsupported"]
    for binary in result.binaries:
        assert f"code for {binary.target}" in binary.text("sass")
        assert "SHFL.DOWN" in binary.text("sass")
    assert (folder.parent / "build/warp_a_row/gemv_f32_f32_sm90.cubin").exists()
    assert not {"exocc", "nvcc"} & {*started}


def test_sm100a_compiles_and_is_unsupported_on_other_gpus(folder):
    renamed(folder, "Sm100a")
    hopper, blackwell = kl.compile(folder, target="sm_90a,sm_100a").builds
    assert (hopper.run.verdict, hopper.run.reason) == ("unsupported", "It requires sm == 100.")
    assert ".target sm_100a" in blackwell.binaries[0].text("ptx")


def test_an_edited_header_goes_to_nvcc_alone(folder, started):
    (folder / "warp_gemv.cuh").write_text("#error edited\n")
    started.clear()
    [run] = kl.compile(folder).runs
    assert (run.verdict, started) == ("crashed", ["nvcc"])
    assert "warp_gemv.cuh:1" in run.reason


def test_a_header_beyond_the_folder_counts_and_so_does_one_that_was_missing(folder):
    header, shared = folder / "warp_gemv.cuh", folder.parent / "shared.cuh"
    header.rename(shared)
    optional = '#if __has_include("tuned.h")\n#error tuned\n#endif\n'
    header.write_text(f'#include "../shared.cuh"\n{optional}')
    assert kl.compile(folder)
    (folder / "tuned.h").touch()
    assert "#error tuned" in kl.compile(folder).runs[0].reason
    (folder / "tuned.h").unlink()
    shared.write_text("#error edited\n")
    assert "#error edited" in kl.compile(folder).runs[0].reason


def test_an_unknown_architecture_is_refused(folder):
    renamed(folder, "Sm90")
    with pytest.raises(kl.UsageError, match=r"'Sm90' is no architecture.*Did you mean 'Sm90a'"):
        kl.compile(folder)


def test_the_library_keeps_the_error_of_a_launch(folder):
    library = ctypes.CDLL(str(next(folder.rglob("lib*.so")).resolve()))
    last_error = library[LAST_ERROR]
    last_error.restype = ctypes.c_char_p
    library.warp_a_row(None, ctypes.c_int64(0), ctypes.c_int64(4), None, None, None)  # No blocks.
    assert last_error()


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_with_no_gpu_it_is_compiled_and_proves_nothing(folder):
    result = kl.check(folder, cases="M=K=64")
    assert (result.runs[0].verdict, result.status) == ("compiled", 3)


@pytest.mark.gpu
def test_it_is_timed_against_cublas(folder):
    result = kl.bench(folder, cases="M=K=1024,1022", rounds=10)
    assert [run.verdict for run in result.runs] == ["right", "right", "unsupported", "right"]
    assert result.runs[0].baseline == "cublas"


@pytest.mark.gpu
def test_a_launch_error_is_reported(folder):
    source = folder / "exocc_Sm80_gemv.py"
    source.write_text(source.read_text().replace("dim3(32, 4)", "dim3(32, 64)"))
    run = kl.check(folder, cases="M=K=64").runs[0]
    assert run.verdict == "crashed"
    assert "as warp_a_row launched" in run.reason


BATCHED_KERNEL = """
#include <cuda_fp16.h>
using f16 = __half;
using f32 = float;

// A by rows, and B and C by columns. One thread has one element.
template <class AB, class C>
__global__ void batched(long k, const void* a, const void* b, void* c) {
  long m = gridDim.x, n = gridDim.y, i = blockIdx.x, j = blockIdx.y, l = blockIdx.z;
  float sum = 0;
  for (long p = 0; p < k; ++p)
    sum += float(((AB*)a)[(l * m + i) * k + p]) * float(((AB*)b)[(l * n + j) * k + p]);
  ((C*)c)[(l * n + j) * m + i] = sum;
}
"""
BATCHED_START = """
from __future__ import annotations
from exo import DRAM, instr, proc

class Card(DRAM):
    @classmethod
    def global_(cls):
        return '#include "batched.cuh"'
"""
BATCHED_PROC = """
@instr("batched<{ab}, {c}><<<dim3({{M}}, {{N}}, {{L}}), 1>>>({{K}}, {{A}}, {{B}}, {{C}});")
def launch_{ab}_{c}({parameters}):
    C[0, 0, 0] = 0.0

@proc
def gemm_{ab}_{c}({parameters}):
    launch_{ab}_{c}(L, M, N, K, A, B, C)
"""


def test_a_batch_runs_in_every_combination_of_types(exocc, require, write, device):
    require(exo.find("nvcc"), "nvcc")
    text, manifest = BATCHED_START, []
    for ab, c in [("f32", "f32"), ("f16", "f32"), ("f16", "f16")]:
        parameters = "L: size, M: size, N: size, K: size, "
        parameters += f"A: {ab}[L, M, K] @ Card, B: {ab}[L, N, K] @ Card, C: {c}[L, N, M] @ Card"
        text += BATCHED_PROC.format(ab=ab, c=c, parameters=parameters)
        entry = {"algorithm": "gemm", "proc": f"gemm_{ab}_{c}", "args": [*"LMNKABC"]}
        entry |= {"A_major": "row", "B_major": "col", "C_major": "col"}
        manifest.append({**entry, "A_type": ab, "B_type": ab, "C_type": c})
    write("batched.cuh", BATCHED_KERNEL)
    write("exocc_Sm80_batched.py", text)
    write("exocc_Sm80_batched.py.json", json.dumps(manifest))
    if device == "cpu":
        assert [run.verdict for run in kl.compile(".").runs] == ["compiled"] * 3
    else:
        result = kl.bench(".", cases="L=3 M=64 N=32 K=128", rounds=4)
        assert [(run.verdict, run.baseline) for run in result.runs] == [("right", "cublas")] * 6


def by_the_manual(_, turn_a, turn_b, m, n, k, alpha, *rest):
    """cublasGemmStridedBatchedEx in f32, on the host's memory."""
    a, _, lda, stride_a, b, _, ldb, stride_b, beta, c, _, ldc, stride_c, batch, compute, _ = rest

    def floats(address, shape, strides):
        first = np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_float)), (1,))
        return np.lib.stride_tricks.as_strided(first, shape, [4 * s for s in strides])

    def matrices(address, turned, rows, columns, leading, stride):
        assert leading >= (columns if turned else rows)
        strides = (leading, 1) if turned else (1, leading)
        return floats(address, (batch, rows, columns), (stride, *strides))

    assert (floats(alpha, (), ()), floats(beta, (), ()), compute) == (1, 0, 77)  # 77 is TF32.
    product = matrices(a, turn_a, m, k, lda, stride_a) @ matrices(b, turn_b, k, n, ldb, stride_b)
    matrices(c, 0, m, n, ldc, stride_c)[:] = product


@pytest.mark.parametrize(("batch", "m", "n", "k"), [(1, 3, 5, 7), (2, 3, 5, 7), (2, 1, 5, 1)])
def test_the_baseline_works_in_place_in_every_layout(batch, m, n, k, device, monkeypatch):
    if device == "cpu":

        def gemm_ex(*w):
            by_the_manual(*w[:10], 0, *w[10:13], 0, *w[13:17], 0, 1, *w[17:])

        host = SimpleNamespace(gemm_ex=gemm_ex, gemm_strided_batched_ex=by_the_manual)
        monkeypatch.setitem(sys.modules, "nvmath.bindings", SimpleNamespace(cublas=host))
        monkeypatch.setattr(torch.cuda, "current_blas_handle", lambda: 0)
    for by_columns in itertools.product([False, True], repeat=3):
        tensors = [torch.randint(9, (batch, *s)).float() for s in [(m, k), (k, n), (m, n)]]
        a, b, c = (
            (t.mT.contiguous().mT if turned else t).to(device)
            for t, turned in zip(tensors, by_columns, strict=True)
        )
        cublas.gemm(a, b, c)
        assert torch.equal(c, a @ b)
