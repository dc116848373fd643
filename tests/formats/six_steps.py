"""A project in GPU Kernel Lab's layout: a kernel's folder, classes, registry, tests and metrics."""

CONFIG = """
hardware:
  hardware_mode: compile_only
  target_sm: 100

benchmarks:
  enabled: true
  backends: [triton, cutile, pytorch, cublas]
  sizes: [128, 256]
  warmup_iterations: 2
  benchmark_iterations: 7

sass_analysis:
  enabled: true
  compare_pairs: [[triton, cutile]]

kernels:
  add:
    enabled: true
    backends: [triton, cutile, pytorch, cublas]
  matmul:
    enabled: true
    backends: [triton, cublas]
    tile_size: 32
"""

TRITON = """
import torch
import triton
import triton.language as tl


@triton.jit
def product(a, b, c, size, TILE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, size, TILE):
        depth = start + tl.arange(0, TILE)
        left = tl.load(a + rows * size + depth[None, :])
        right = tl.load(b + depth[:, None] * size + columns)
        total = tl.dot(left, right, total, input_precision="ieee")
    tl.store(c + rows * size + columns, total)


class TritonMatmul:
    name = "triton"

    def __init__(self, config=None):
        config = config or {}
        self.mode = config.get("hardware", {}).get("hardware_mode", "native")
        self.tile = config.get("kernels", {}).get("matmul", {}).get("tile_size", 16)

    def __call__(self, a, b, c):
        if self.mode != "native":
            raise RuntimeError("This mode runs nothing.")
        assert a.is_cuda
        product[(len(a) // self.tile,) * 2](a, b, c, len(a), self.tile)

    def compile(self):
        types = {"a": "*fp32", "b": "*fp32", "c": "*fp32", "size": "i32", "TILE": "constexpr"}
        source = triton.compiler.ASTSource(product, types, {"TILE": 16})
        built = triton.compile(source, triton.backends.compiler.GPUTarget("cuda", 100, 32))
        return {"backend": self.name, "status": "compiled", "artifacts": {"cubin": built.kernel}}

    @staticmethod
    def create_inputs(size, dtype=torch.float32):
        a, b = (torch.randn(size, size, device="cuda", dtype=dtype) for _ in range(2))
        return a, b, torch.empty_like(a)

    @staticmethod
    def reference(a, b):
        return a @ b
"""

CUBLAS = """
import cupy


class CublasMatmul:
    name = "cublas"

    def __init__(self, config=None):
        pass

    def __call__(self, a, b, c):
        cupy.matmul(a, b, out=c)

    def compile(self):
        return {"backend": self.name, "status": "compiled", "artifacts": {}}

    @staticmethod
    def create_inputs(size, dtype=cupy.float32):
        return tuple(cupy.ones((size, size), dtype) for _ in range(3))

    @staticmethod
    def reference(a, b):
        return a @ b
"""

REGISTRY = """
from .cublas_matmul import CublasMatmul
from .triton_matmul import TritonMatmul

BACKENDS = {"cublas": CublasMatmul, "triton": TritonMatmul}
"""

TESTS = """
import pytest
import torch
from kernels.matmul.triton_matmul import TritonMatmul


class TestTritonMatmul:
    @pytest.mark.parametrize("size", [128, 256])
    def test_correctness(self, size):
        a, b, c = TritonMatmul.create_inputs(size)
        TritonMatmul()(a, b, c)
        torch.testing.assert_close(c, TritonMatmul.reference(a, b), rtol=1e-3, atol=1e-3)

    def test_compile(self):
        assert TritonMatmul().compile()["status"] == "compiled"
"""

METRICS = """
def get_matmul_metrics(m, n, k, dtype_bytes=4):
    return {"flops": 2 * m * n * k - m * n, "bytes": (m * k + k * n + 2 * m * n) * dtype_bytes}
"""

FILES = {
    "config.yaml": CONFIG,
    "kernels/matmul/__init__.py": REGISTRY,
    "kernels/matmul/triton_matmul.py": TRITON,
    "kernels/matmul/cublas_matmul.py": CUBLAS,
    "tests/test_matmul/test_triton_matmul.py": TESTS,
    "benchmarks/metrics.py": METRICS,
}
