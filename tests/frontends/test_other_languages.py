"""What `compile` says of code that another library would build."""

import re

import pytest

import kernellab as kl
from kernellab._toolchains import nvcc, nvrtc

MINE = '''
    import torch
    from torch.utils.cpp_extension import load, load_inline

    @torch.compile(fullgraph=True)
    def compiled(a, b): return a + b

    class Add(torch.nn.Module):
        def forward(self, a, b): return a + b

    module = torch.compile(Add())
    def compiled_module(a, b): return module(a, b)

    def with_numba(a, b):
        import numba
        return numba.launch(a, b)

    def with_jax(a, b):
        raise ModuleNotFoundError("No module named 'jax'", name="jax")

    def with_old_tilelang(a, b):
        import tilelang
        return tilelang.launch(a, b)

    def without(module):
        def impl(a, b):
            raise ModuleNotFoundError(f"No module named '{module}'", name=module)
        return impl

    no_cute, no_tilelang, no_helion = map(without, ["cutlass", "tilelang", "helion"])

    def own_bug(a, b):
        import numba
        return a.nowhere

    SOURCE = """
    template <int N> __global__ void add(float* a) { a[0] += N * STEP; }
    void host(float* a) { add<1><<<1, 1>>>(a); add<2><<<1, 1>>>(a); }
    """
    FLAGS = ["-DSTEP=21", "-gencode", "arch=compute_75,code=sm_75"]

    def raw(a, b, flags=("-DSTEP=21",)):
        import cupy
        module = cupy.RawModule(code=SOURCE.partition("void host")[0], options=flags)
        module.get_function("add<2>")((3, 2), (64,), (cupy.asarray(a),), shared_mem=128)

    def raw_broken(a, b): return raw(a, b, ())

    def raw_with_header(a, b):
        import cupy
        cupy.RawKernel("#include <cupy/complex.cuh>", "k")((1,), (1,), ())

    inline = load_inline("e", "", SOURCE, extra_cuda_cflags=FLAGS, no_implicit_headers=True)
    def by_inline(a, b): return inline.host(a) + b

    def by_file(a, b): return load("f", ["binding.cpp", "broken.cu"]).host(a)
'''


@pytest.fixture
def compile_(write):
    write("mine.py", MINE)

    def compile_(*names):
        impls = [f"mine.py:{name}" for name in names]
        # No GPU is of this target, so none can step in.
        return kl.compile("add", *impls, cases="n=9", target="sm_87")

    return compile_


def test_a_language_that_needs_a_gpu_is_unsupported_by_name(write, compile_):
    write("numba/__init__.py", "def launch(*tensors): raise TypeError('no device array')")
    named = {
        "compiled": "torch.compile",
        "compiled_module": "torch.compile",
        "with_numba": "Numba",
        "with_jax": "JAX",
    }
    *runs, own_bug = compile_(*named, "own_bug").runs
    for run, name in zip(runs, named.values(), strict=True):
        assert (run.verdict, run.cause) == ("unsupported", "needs-gpu"), run.reason
        assert f"It uses {name}," in run.reason
    assert own_bug.verdict == "crashed"


def test_a_missing_language_gives_its_install_command(compile_):
    runs = compile_("no_cute", "no_tilelang", "no_helion").runs
    for run, package in zip(runs, ["nvidia-cutlass-dsl", "tilelang", "helion"], strict=True):
        assert (run.verdict, run.cause) == ("unsupported", "not-installed")
        assert re.search(f"pip install '?{package}", run.reason)


def test_an_unknown_release_of_a_language_is_imported_and_then_unsupported(write, compile_):
    write("tilelang/__init__.py", "__version__ = '0.0.1'\ndef launch(*_): raise OSError('no GPU')")
    [run] = compile_("with_old_tilelang").runs
    assert run.verdict == "unsupported"
    assert re.match(r"TileLang 0\.0\.1 has no .* install TileLang 0\.1", run.reason)


def test_a_raw_kernel_compiles_with_its_options_and_launch(compile_, require):
    require(nvrtc.identity(), "NVRTC")
    result = compile_("raw", "raw_broken", "raw_with_header")
    [binary], (_, broken, with_header) = result.binaries, result.runs
    assert (binary.launch.grid, binary.launch.shared_bytes) == ((3, 2, 1), 128)
    assert ", 42" in binary.text("sass")
    assert "FTZ" in binary.text("sass")
    assert broken.verdict == "crashed"
    assert "at RawKernel:2: template" in broken.reason
    assert with_header.verdict == "unsupported"
    assert "cupy/complex.cuh" in with_header.reason


def test_an_extension_gives_all_its_kernels(write, compile_, require):
    require(nvcc.identity(), "nvcc")
    write("broken.cu", "__global__ void k() { nowhere(); }")
    result = compile_("by_inline", "by_file")
    inline, broken = result.runs
    assert (inline.verdict, [b.launch for b in result.binaries]) == ("compiled", [None, None])
    assert ".target sm_87" in result.binaries[0].text("ptx")
    assert "unknown" in inline.notes[0]
    assert broken.verdict == "crashed"
    assert "at broken.cu:1: __global__" in broken.reason
