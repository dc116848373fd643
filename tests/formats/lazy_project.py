"""A project whose registry imports lazily, with a cuTile class on CuPy's arrays, and M, N, K."""

CONFIG = """
hardware:
  hardware_mode: compile_only
  target_sm: 90
  ptxas_path: ptxas
output_dir: made
tests:
  backends: [triton, cutile, cublas]
  sizes: [1024]
  dtypes: [float32, float16]
benchmarks:
  backends: [triton, cutile, cublas]
  sizes: [2048]
  benchmark_iterations: 5
  metrics: [latency_ms]
tests_outer:
  M: [32, 64]
  N: [96]
  K: [48]
benchmarks_outer:
  enabled: false
kernels:
  total: {}
  outer: {enabled: false, compile_dims: [128, 64, 32]}
"""

REGISTRY = """
import importlib


class Lazy:
    def keys(self):
        return {names}

    def __getitem__(self, name):
        return importlib.import_module(f"{{__name__}}.with_{{name}}").Kernel


BACKENDS = Lazy()
"""

TRITON_TOTAL = """
import torch
import triton
import triton.language as tl


@triton.jit
def total(x, y, z, size, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    tl.store(z + at, tl.load(x + at, at < size) + tl.load(y + at, at < size), at < size)


class Kernel:
    def __call__(self, x, y, z):
        total[(triton.cdiv(len(x), 256),)](x, y, z, len(x), 256)

    @staticmethod
    def create_inputs(size, dtype=torch.float32):
        return [torch.ones(size, dtype=dtype, device="cuda") for _ in range(3)]

    @staticmethod
    def reference(x, y):
        return x + y
"""

CUTILE_TOTAL = """
import cuda.tile as ct
import cupy as cp


@ct.kernel
def total(x, y, z, width: ct.Constant[int]):
    at = (ct.bid(0),)
    ct.store(z, at, ct.load(x, at, (width,)) + ct.load(y, at, (width,)))


class Kernel:
    def __call__(self, x, y, z):
        ct.launch(cp.cuda.get_current_stream(), (ct.cdiv(x.size, 256),), total, (x, y, z, 256))

    def create_inputs(self, size, dtype=cp.float32):
        return [cp.ones(size, dtype) for _ in range(3)]
"""

ELEMENTWISE_TOTAL = """
class Kernel:
    def __init__(self, config):
        import cupy

        self.cupy = cupy
        self.kernel = cupy.ElementwiseKernel("T x, T y", "T z", "z = x + y", "total")

    def __call__(self, x, y, z):
        self.kernel(x, y, z)

    def create_inputs(self, size):
        return [self.cupy.ones(size, "float32") for _ in range(3)]
"""

TRITON_OUTER = """
import torch
import triton
import triton.language as tl


@triton.jit
def product(a, b, c, n, k):
    rows = tl.program_id(0) * 32 + tl.arange(0, 32)[:, None]
    columns = tl.program_id(1) * 32 + tl.arange(0, 32)[None, :]
    total = tl.zeros((32, 32), tl.float32)
    for start in range(0, k, 16):
        depth = start + tl.arange(0, 16)
        left = tl.load(a + rows * k + depth[None, :])
        total = tl.dot(left, tl.load(b + depth[:, None] * n + columns), total)
    tl.store(c + rows * n + columns, total)


class Kernel:
    def __init__(self, config):
        torch.backends.cuda.matmul.allow_tf32 = True

    def __call__(self, a, b, c):
        product[len(c) // 32, c.shape[1] // 32](a, b, c, c.shape[1], len(b))

    @staticmethod
    def create_inputs(M, N, K):
        return [torch.randn(shape, device="cuda") for shape in ((M, K), (K, N), (M, N))]

    @staticmethod
    def reference(a, b):
        return a @ b
"""

FILES = {
    "config.yaml": CONFIG,
    "kernels/total/__init__.py": REGISTRY.format(names=["cutile", "cublas", "triton"]),
    "kernels/total/with_triton.py": TRITON_TOTAL,
    "kernels/total/with_cutile.py": CUTILE_TOTAL,
    "kernels/total/with_cublas.py": ELEMENTWISE_TOTAL,
    "kernels/outer/__init__.py": REGISTRY.format(names=["triton"]),
    "kernels/outer/with_triton.py": TRITON_OUTER,
    "tests/test_total/test_triton_total.py": "def test_compile_a(): pass\n"
    "def test_compile_b(): assert 0",
}
