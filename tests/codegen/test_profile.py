import os

import pytest
import torch

import kernellab as kl
from kernellab._codegen.counters import read_counters
from kernellab._report.counters import describe_launches
from kernellab._toolchains import ncu

TRANSPOSE = """\
    extern "C" __global__ void transpose(const float* x, float* out, int n) {
        __shared__ float tile[32][32 + PADDING];
        int row = blockIdx.y * 32, column = blockIdx.x * 32;
        for (int i = threadIdx.y; i < 32; i += 8)
            tile[i][threadIdx.x] = x[(row + i) * n + column + threadIdx.x];
        __syncthreads();
        for (int i = threadIdx.y; i < 32; i += 8)
            out[(column + i) * n + row + threadIdx.x] = tile[threadIdx.x][i];
    }
"""


@pytest.fixture
def sample(nsight, require):
    """The counters of a report that comes with Nsight Compute, whose guide names its fault."""

    def sample(name):
        reports = (nsight / "ncu").resolve().parent.glob(f"extras/samples/*/{name}.ncu-rep")
        [launch] = ncu.read_launches(require(next(reports, None), "Nsight Compute's samples"))
        return read_counters(launch)

    return sample


@pytest.fixture
def fake_ncu(write, monkeypatch):
    """An ncu that notes its arguments, prints a message and fails."""

    def fake_ncu(message):
        script = write("bin/ncu", f'#!/bin/sh\necho "$@" > arguments\necho "{message}"\nexit 1\n')
        script.chmod(0o755)
        monkeypatch.setenv("PATH", f"{script.parent}{os.pathsep}{os.environ['PATH']}")
        return script.parents[1] / "arguments"

    return fake_ncu


def test_a_bank_conflict_is_found_at_its_line(sample):
    counters = sample("transposeCoalesced")
    assert "tile[threadIdx.x][threadIdx.y + i]" in counters.bank_conflicts.source
    assert next(iter(counters.units)) == "L1 and shared memory"
    [text] = describe_launches([counters])
    assert "Bank conflicts" in text
    assert len(text.splitlines()) <= 12
    assert sample("transposeNoBankConflicts").bank_conflicts is None


def test_uncoalesced_access_is_found(sample):
    assert sample("addConstDouble3").uncoalesced.factor == 3
    assert sample("addConstDouble").uncoalesced is None


def test_the_busiest_unit_and_the_main_stall_are_named(sample):
    adding, filtering = sample("addConstDouble"), sample("sobelDouble")
    assert (adding.bound, next(iter(adding.units))) == ("memory", "DRAM")
    assert (filtering.bound, next(iter(filtering.units))) == ("compute", "f64 pipe")
    assert adding.stalls[0].reason == "long_scoreboard"
    assert "d_in[index]" in adding.stalls[0].source


def test_missing_permission_gets_the_remedy_and_the_clocks_are_left_alone(cli, fake_ncu):
    arguments = fake_ncu("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission")
    done = cli("profile", "add", "triton")
    assert done.returncode == 3
    assert "NVreg_RestrictProfilingToAdminUsers=0" in done.stdout
    assert "--config-file off --clock-control none" in arguments.read_text()
    assert not list(arguments.parent.glob("*.ncu-rep"))


def test_an_unknown_failure_of_ncu_is_quoted(fake_ncu):
    fake_ncu("==ERROR== Something new")
    found = kl.profile("add", "triton")
    assert not found
    assert "Something new" in found.reason


def test_a_missing_ncu_gets_the_command_that_installs_it(cli, write, monkeypatch):
    monkeypatch.setattr(ncu, "find_cuda_program", lambda name: None)
    monkeypatch.setattr(ncu, "_ALONE", write("empty/file", "").parent)
    done = cli("profile", "add", "triton")
    assert done.returncode == 2
    assert "nsight-compute" in done.stderr


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_the_real_ncu_with_no_gpu_proves_nothing(cli, write, nsight):
    done = cli("profile", "add", "triton")
    assert done.returncode == 3
    assert "There is no CUDA driver" in done.stdout


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("problem", "case", "bound", "unit"),
    [("add", "n=2**26", "memory", "DRAM"), ("gemm", "m=n=k=4096", "compute", "tensor cores")],
)
def test_add_is_bound_by_memory_and_gemm_by_compute(write, nsight, problem, case, bound, unit):
    print(found := kl.profile(problem, "triton", cases=case))
    [launch] = found.launches
    assert (launch.bound, next(iter(launch.units))) == (bound, unit)
    assert launch.stalls[0].source.startswith("with_triton.py:")
    assert launch.bank_conflicts is launch.uncoalesced is None
    assert found.report.name == f"{problem}_triton.ncu-rep"
    assert found.report.stat().st_size


@pytest.mark.gpu
@pytest.mark.parametrize("padding", "01")
def test_a_planted_bank_conflict_is_found(write, nsight, padding):
    path = write("transpose.cu", TRANSPOSE.replace("PADDING", padding))
    problem = kl.Problem(lambda x: x.T, "x:f32[n,n] -> f32[n,n]", cases={"n": 4096})
    print(found := kl.profile(problem, kl.Kernel(path, grid="n // 32, n // 32", block="32, 8")))
    [launch] = found.launches
    if padding == "0":
        assert launch.bank_conflicts.factor > 10
        assert launch.bank_conflicts.source.startswith("transpose.cu:8")
    else:
        assert launch.bank_conflicts is None


def test_it_offers_only_the_cache_states_that_it_takes(cli, capsys):
    with pytest.raises(SystemExit):
        cli("profile", "--help")
    assert "--cache cold|warm" in capsys.readouterr().out
    with pytest.raises(kl.UsageError, match="rotating"):
        kl.profile("add", "triton", cache="rotating")
