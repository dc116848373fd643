import re

import pytest

import kernellab as kl
from kernellab._codegen.code import Code, read_cubin
from kernellab._codegen.findings import Context, findings_of
from kernellab._model.expectation import Expecting
from kernellab._toolchains.packages import release_of

# The IR of Triton 3.4 only numbers the arguments.
HAS_NAMES = (release_of("triton") or (3, 5)) >= (3, 5)
TENSORS, LENGTH = ("a, b, out", "n") if HAS_NAMES else ("arg0, arg1, arg2", "arg3")


def findings(cubin, **context):
    return findings_of(read_cubin(cubin, "it")[0], Context(**context))


@pytest.mark.parametrize("name", ["aligned", "sound"])
def test_a_sound_kernel_has_no_findings(built, name):
    assert findings_of(Code.of(built[name]), Context(needs_f64=False)) == {}


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize(
    ("good", "bad", "finding"),
    [
        ("sound", "spilling", r"spills [\d,]+ bytes a thread, with \d+ accesses in innermost"),
        (
            "aligned",
            "unaligned",
            rf"loads are 2 bytes wide .*not known to be aligned \({TENSORS}\)",
        ),
        ("aligned", "any length", rf"loads are 2 bytes wide .*multiple of 16: {LENGTH}\)"),
        ("sound", "scalar", "has no tensor-core instruction"),
    ],
)
def test_the_fault_is_named_in_the_first_five_lines(built, good, bad, finding, swapped):
    sides = [built[good], built[bad]][:: -1 if swapped else 1]
    head = "\n".join(repr(kl.diff(*sides)).splitlines()[:5])
    assert re.search(f"^the {'first' if swapped else 'second'}: {finding}", head, re.MULTILINE)


def test_an_array_in_local_memory_is_not_called_a_spill(cubin_of):
    source = """\
        extern "C" __global__ void counts(const int* x, int* out, int n) {
            int bins[64] = {};
            for (int i = 0; i < n; ++i) bins[x[i]] += 1;
            *out = bins[x[n]];
        }
    """
    assert findings(cubin_of(source))["spills"].startswith("keeps an array of 256 bytes")


def test_the_arguments_of_printf_are_no_spill(cubin_of):
    source = 'extern "C" __global__ void says(int n) { printf("%d %d", n, n + 1); }'
    assert "spills" not in findings(cubin_of(source))


def test_a_narrow_path_for_the_edge_beside_a_wide_one_is_no_finding(cubin_of):
    source = """\
        extern "C" __global__ void copy(const float* x, float* y, int n) {
            int i = 4 * threadIdx.x;
            if (i + 4 <= n) *(float4*)(y + i) = *(const float4*)(x + i);
            else for (int j = 0; j < 3; ++j) if (i + j < n) y[i + j] = x[i + j];
        }
    """
    assert findings(cubin_of(source)) == {}


def test_a_literal_that_makes_the_arithmetic_f64_is_found(cubin_of):
    cubin = cubin_of('extern "C" __global__ void scale(float* x) { *x = *x * 0.1; }')
    assert findings(cubin, needs_f64=False)["f64"].startswith("computes in f64 (kernel.cu:1)")
    assert "f64" not in findings(cubin)


@pytest.mark.parametrize(("arch", "is_old"), [("sm_80", False), ("sm_90", True), ("sm_120", False)])
def test_the_older_matrix_instruction_is_named_only_where_there_is_a_newer(cubin_of, arch, is_old):
    source = """\
        extern "C" __global__ void mma(float* c, int a) {
            asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%4}, {%4},"
                "{%0,%1,%2,%3};" : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(a));
        }
    """
    found = findings(cubin_of(source, arch), suits_tensor_cores=True)
    assert ("wgmma" in found["tensor cores"]) if is_old else ("tensor cores" not in found)


@pytest.mark.gpu
def test_bench_shows_the_findings_under_a_kernel_that_loses(specimens):
    impls, case = ["sound", "spilling", "scalar"], "m=n=k=1024"  # They mask nothing.
    result = kl.bench(f"{specimens}:MATMUL", impls, baseline="sound", cases=case)
    found = {run.impl: " ".join(run.findings) for run in result.runs}
    assert result.ok, result
    assert found["sound"] == ""
    assert "product: spills" in found["spilling"]
    assert "no tensor-core instruction" in found["scalar"]
    assert "product: spills" in repr(result)


@pytest.mark.gpu
def test_a_cuda_kernel_that_loses_gets_findings_and_its_expectations_judged():
    expecting = Expecting("cuda", (kl.has("block_loads"), kl.has("tensor_cores")), "code")
    result = kl.bench("gemm", expecting, cases="m=n=2048 k=2044")  # Not for TMA.
    states = {outcome.expected: outcome.state for outcome in result.runs[0].expectations}
    assert (states["has block_loads"], states["has tensor_cores"]) == ("missed", "held")
    assert "mma.sync" in " ".join(result.runs[0].findings)
