from pathlib import Path

import pytest
import torch

import kernellab as kl
from kernellab._binaries.launch_log import CompileError, recording
from kernellab._model.binary import TARGETS
from kernellab._toolchains import nvcc

ADD = """
    typedef float real;
    // __global__ void old(int n) {}
    __global__ void __launch_bounds__(256) add(const real* __restrict__ x, const real* y,
                                               real* z, int count) {
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      if (i < count) z[i] = x[i] + y[i];
    }
"""
HOST = """
    #include <vector>
    #include <cstdio>
    static std::vector<int> history;
    extern "C" void solve(const float* a, const float* b, float* out, int n) {
      history.push_back(n);
      add<<<(n + 255) / 256, THREADS>>>(a, b, out, n);
    }
"""
FLAGS = ("--grid", "cdiv(n, 256)", "--block", "256")
X = torch.empty(1000, device="meta")


def recorded(kernel, target="sm_80", **values):
    with recording(TARGETS[target]) as into:
        kernel(**(values or {"a": X, "b": X, "out": X, "n": 1000}))
    return into.binaries


@pytest.fixture
def add(write):
    write("add.cu", ADD)
    return lambda **given: kl.Kernel("add.cu", **{"grid": "cdiv(n, 256)", "block": 256, **given})


def test_a_name_a_grid_and_a_block_make_an_implementation(add, cli, device):
    done = cli("check", "add", "add.cu", "--kernel", "add", *FLAGS, "--device", device)
    assert (done.returncode, device) in [(0, "cuda"), (3, "cpu")], done.stdout
    assert ("right" if device == "cuda" else "only compiled") in done.stdout


def test_a_kernel_object_is_an_implementation(add):
    [binary] = kl.compile("add", add(), cases="n=1000", target="sm_90").binaries
    assert (binary.launch.grid, binary.launch.block) == ((4, 1, 1), (256, 1, 1))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"args": "a, b, out"}, r"takes \(f32\* x, f32\* y, f32\* z, i32 count\).* 3 arguments"),
        ({"args": "a b n out"}, "'f32\\* z' is given 'n', which is no tensor"),
        ({"args": "a, b, out, a"}, "'i32 count' is given 'a', which is a tensor"),
        ({"args": "a, b, out, n / 3"}, "which is 333.3"),
        ({"args": "a, b, out, a.stride(2)"}, "'a' has only 1 axes"),
        ({"args": "a, b, otu, n"}, "Did you mean 'out'"),
        ({"name": "addd"}, "Did you mean 'add'"),
        ({"grid": "n / 256"}, "not a whole number"),
        ({"grid": None, "block": None}, "Say how to launch"),
        ({"block": "64, 32"}, "1 to 1,024 threads"),
    ],
)
def test_what_does_not_fit_the_binary_is_refused(add, given, message):
    with pytest.raises(kl.UsageError, match=message):
        recorded(add(**given))


def test_a_case_beyond_the_kernel_is_unsupported(add):
    with pytest.raises(kl.Unsupported, match="which is f16"):
        recorded(add(), a=X.half(), b=X, out=X, n=1000)
    with pytest.raises(kl.Unsupported, match="does not fit"):
        recorded(add(), a=X, b=X, out=X, n=2**31)
    with pytest.raises(kl.Unsupported, match="shared memory"):
        recorded(add(shared_bytes=200_000))
    assert recorded(add(shared_bytes=200_000), "sm_90")[0].resources.occupancy == 256 / 2048


def test_several_sizes_go_by_name_and_never_by_order(write):
    write("named.cu", "__global__ void f(float* c, int K, long M) {}")
    write("unnamed.cu", "__global__ void f(float* c, int rows, int depth) {}")
    assert recorded(kl.Kernel("named.cu", grid=1, block=1), c=X, m=2**40, k=1)
    with pytest.raises(kl.UsageError, match="'i32 rows' is none of the case's values"):
        recorded(kl.Kernel("unnamed.cu", grid=1, block=1), c=X, m=1, k=1)


@pytest.mark.parametrize("line_end", [b"\r\n", b"\r"])
def test_an_error_is_shown_with_its_line(write, cli, line_end):
    path = write("bad.cu", ADD.replace("y[i];", "w[i];"))
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", line_end))
    done = cli("compile", "add", "bad.cu", "cuda", *FLAGS)
    assert done.returncode == 1
    assert "at bad.cu:7: if (i < count) z[i] = x[i] + w[i];" in done.stdout
    assert "compiled  add" in done.stdout
    assert "Again: kernellab compile add bad.cu --grid 'cdiv(n, 256)' --block 256" in done.stdout


def test_a_changed_header_is_built_again(write):
    write("k.cu", '#include "inner/k.h"\n__global__ void f(int* out) { *out = VALUE; }')
    write("inner/k.h", '#include "value.h"')
    out = X.int()
    for value in ("0x1234", "0x4321"):
        write("inner/value.h", f"#define VALUE {value}")
        assert value in recorded(kl.Kernel("k.cu", grid=1, block=1), out=out)[0].text("sass")
    write("inner/value.h", "int oops oops;")
    with pytest.raises(CompileError, match=r"inner/value.h:1: int oops oops;"):
        recorded(kl.Kernel("k.cu", grid=1, block=1), out=out)


def test_spills_and_shared_memory_are_reported(write):
    source = """__global__ void f(int* out) {
      __shared__ int shared[1000];
      int local[500];
      for (int i = 0; i < 500; ++i) local[out[i]] = shared[out[i]]++;
      *out = local[*out];
    }"""
    kernel = kl.Kernel(write("k.cu", source), grid=1, block=32, shared_bytes=96)
    for target in ("sm_80", "sm_90", "sm_100", "sm_120"):
        used = recorded(kernel, target, out=X.int())[0].resources
        assert (used.spill_bytes, used.shared_bytes) == (2000, 4096)


def test_host_code_goes_to_nvcc_with_the_flags_of_the_environment(write, require, monkeypatch):
    require(nvcc.identity(), "nvcc")
    write("host.cu", ADD + HOST)
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-DTHREADS=256")
    [launched] = recorded(kl.Kernel("host.cu", "add", grid=4, block=256))
    [inside] = recorded(kl.Kernel("host.cu", "solve"))
    assert (inside.name, inside.launch) == (launched.name, None)
    monkeypatch.delenv("NVCC_APPEND_FLAGS")
    with pytest.raises(CompileError, match=r'"THREADS" is undefined\nat host.cu:15'):
        recorded(kl.Kernel("host.cu", "solve"))


def test_a_header_that_is_found_through_a_flag_is_followed(write, require, monkeypatch, tmp_path):
    require(nvcc.identity(), "nvcc")
    write("k.cu", "#include <value.h>\n__global__ void fill(float* out) { *out = VALUE; }")
    monkeypatch.setenv("NVCC_APPEND_FLAGS", f"-I{tmp_path}/first -I{tmp_path}/second")

    def ptx():
        return recorded(kl.Kernel("k.cu", grid=1, block=1, args="out"))[0].text("ptx")

    write("second/value.h", "#define VALUE 1")
    one = ptx()
    write("second/value.h", "#define VALUE 2")
    two = ptx()
    write("first/value.h", "#define VALUE 1")
    assert ptx() == one != two


@pytest.mark.gpu
def test_a_host_function_runs_and_its_failed_launch_is_noticed(write):
    write("host.cu", ADD + HOST)
    impls = [
        kl.Impl(kl.Kernel("host.cu", "solve"), env={"NVCC_APPEND_FLAGS": f"-DTHREADS={threads}"})
        for threads in (256, 128, 2048)
    ]
    runs = kl.check("add", impls, cases="n=5000").runs
    assert [run.verdict for run in runs] == ["right", "wrong", "crashed"]


@pytest.mark.gpu
def test_occupancy_is_the_drivers(write):
    from cuda.bindings import driver

    from kernellab._runtimes.cuda.launching import LoadedKernel

    target = "sm_{}{}".format(*torch.cuda.get_device_capability())
    gemm = Path(kl.__file__).parent / "kernels" / "gemm" / "gemm.cu"
    half = X.half()
    values = {"a": half, "b": half, "c": half, "args": "a, b, c" + ", 1" * 9}
    tiny = write(
        "k.cu", "__global__ void f() { __shared__ volatile int s[900]; s[threadIdx.x]=1; }"
    )
    kernels = [(gemm, "gemm<__half, 1>", block, values) for block in (32, 96, 128)]
    kernels += [(tiny, "f", block, {"args": []}) for block in (1, 96, 160, 1024)]
    for path, name, block, given in kernels:
        for shared in (0, 3600, 20_000, 44_000):
            kernel = kl.Kernel(
                path, name, grid=1, block=block, shared_bytes=shared, args=given["args"]
            )
            [binary] = recorded(kernel, target, **given)
            loaded = LoadedKernel(binary.stages["cubin"], binary.name)
            blocks = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(
                loaded.function, block, shared
            )[1]
            assert binary.resources.occupancy == blocks * -(-block // 32) / TARGETS[target].warps


@pytest.mark.parametrize(
    ("tensor", "box", "swizzle_bytes", "error", "message"),
    [
        (torch.empty(8, 64), (8,), 0, kl.UsageError, "a side for each"),
        (torch.empty(8, 64), (8, 3), 0, kl.UsageError, "rows of 16n bytes"),
        (torch.empty(8, 64), (300, 4), 0, kl.UsageError, "sides of 1 to 256"),
        (torch.empty(8, 64), (8, 64), 128, kl.UsageError, "longer than swizzle_bytes"),
        (torch.empty(8, 64), (8, 4), 16, kl.UsageError, "0, 32, 64 or 128"),
        (torch.empty(8, 63), (8, 4), 0, kl.Unsupported, "aligned to 16 bytes"),
        (torch.empty(8, 64)[:, 1:], (8, 4), 0, kl.Unsupported, "aligned to 16 bytes"),
        (torch.empty(8, 64).T, (8, 4), 0, kl.Unsupported, "contiguous"),
    ],
)
def test_a_tensor_map_that_the_gpu_would_refuse_is_explained(
    tensor, box, swizzle_bytes, error, message
):
    with pytest.raises(error, match=message):
        kl.TensorMap(tensor, box, swizzle_bytes)


CHAINED = """
    __global__ void increment(int* counts) {
    #if __CUDA_ARCH__ >= 900
      asm volatile("griddepcontrol.launch_dependents; griddepcontrol.wait;" ::: "memory");
    #endif
      counts[blockIdx.x * blockDim.x + threadIdx.x] += 1;
    }
"""


@pytest.mark.gpu
def test_dependent_launches_keep_their_order(write):
    kernel = kl.Kernel(write("chained.cu", CHAINED), grid=64, block=256, launch_pdl=True)
    counts, graph = torch.zeros(64 * 256, dtype=torch.int32, device="cuda"), torch.cuda.CUDAGraph()
    kernel(counts=counts)
    with torch.cuda.graph(graph):
        for _ in range(99):
            kernel(counts=counts)
    graph.replay()
    assert counts.unique().tolist() == [100]


def test_a_host_function_cannot_be_a_dependent_launch(add):
    assert "launch_pdl=True" in repr(add(launch_pdl=True))
    with pytest.raises(kl.UsageError, match="with a grid and a block"):
        add(grid=None, block=None, launch_pdl=True)
