import importlib.util
from pathlib import Path

import pytest
import torch

import kernellab as kl
from kernellab.kernels.gemm import with_cuda

LANGUAGES = ("triton", "cutile", "cuda")
STAGES = {
    "triton": {"ttir", "ttgir", "llir", "ptx", "cubin", "sass"},
    "cutile": {"tileirbc", "cubin", "sass"},
    "cuda": {"ptx", "cubin", "sass"},
}
MATRIX_INSTRUCTIONS = {"sm_80": "HMMA", "sm_90": "HGMMA", "sm_100": "UTCHMMA"}


@pytest.fixture(autouse=True)
def cutile(require):
    require(importlib.util.find_spec("cuda.tile"), "cuTile")


@pytest.mark.parametrize("problem", ["add", "gemm"])
def test_it_compiles_in_three_languages_for_three_cards(problem):
    result = kl.compile(problem, LANGUAGES, target="sm_80,sm_90,sm_100")
    assert result.ok
    built = [(binary.target, binary.language) for binary in result.binaries]
    assert built == [(target, language) for target in MATRIX_INSTRUCTIONS for language in LANGUAGES]
    for binary in result.binaries:
        sass = binary.text("sass")
        is_portable = (binary.language, binary.target) == ("cuda", "sm_100")
        assert STAGES[binary.language] <= set(binary.stages)
        assert f"code for {binary.target}" in sass
        assert binary.resources.registers > 8
        assert 0 < binary.resources.occupancy <= 1
        if problem == "add":
            assert "LDG.E.128" in sass
        else:
            assert MATRIX_INSTRUCTIONS["sm_80" if is_portable else binary.target] in sass


def test_triton_compiles_for_amd():
    [binary] = kl.compile("gemm", "triton", target="gfx942").binaries
    assert "v_mfma" in binary.text("amdgcn")
    assert binary.stages["hsaco"].startswith(b"\x7fELF")
    assert binary.launch.block == (4 * 64, 1, 1)
    assert binary.resources.registers > 64
    assert 0 < binary.resources.occupancy < 1


LOADED = """
    import sys, torch, kernellab as kl
    from kernellab._runtimes.cuda.watching import Watcher
    from kernellab._toolchains import cuobjdump

    watcher = Watcher()
    from kernellab.kernels import add, gemm
    x = torch.randn(2048, 2048, device="cuda", dtype=torch.float16)
    for problem, given, case in ((add, x.view(-1), "n=4194304"), (gemm, x, "m=n=k=2048")):
        name = problem.PROBLEM.name
        result = kl.compile(name, sys.argv[1:], cases=case, dtype="f16")
        assert len(result.binaries) == 3, result
        for binary in result.binaries:
            impl = problem.PROBLEM._impls[binary.language]
            [seen] = watcher.watch(lambda: impl(given, given))
            assert (seen.name, seen.launch) == (binary.name, binary.launch), (seen.launch, binary)
            assert seen.registers == binary.resources.registers
            assert cuobjdump.sass(seen.cubins[0], seen.name) == binary.text("sass")
            print(name, binary.language)
"""


@pytest.mark.gpu
def test_the_sass_is_that_of_a_real_launch(write, python):
    done = python(write("loaded.py", LOADED), *LANGUAGES)
    assert done.returncode == 0, done.stderr
    assert len(done.stdout.splitlines()) == 6


@pytest.mark.gpu
def test_a_closed_librarys_kernel_is_seen_on_the_card(tmp_path):
    result = kl.compile("gemm", "cublas", "torch", cases="m=n=k=2048", out=tmp_path / "out")
    assert [run.verdict for run in result.runs] == ["compiled", "compiled"], result
    assert all("MMA" in binary.text("sass") for binary in result.binaries)
    assert all(binary.resources.occupancy > 0 for binary in result.binaries)
    sm = "".join(map(str, torch.cuda.get_device_capability()))
    assert (tmp_path / "out" / "cublas" / f"gemm_sm{sm}.sass").exists()


@pytest.mark.gpu
@pytest.mark.parametrize("impl", ["cutile", "cuda"])
@pytest.mark.parametrize(
    ("problem", "options"),
    [
        ("add", {"dtype": "f32,bf16", "layout": "contiguous,strided,misaligned"}),
        ("gemm", {"dtype": "f16"}),
        ("gemm", {"dtype": "bf16", "layout": "padded,strided", "cases": "m=130 n=136 k=200"}),
    ],
)
def test_it_is_right_on_the_card(problem, options, impl):
    result = kl.check(problem, impl, **options)
    assert {run.verdict for run in result.runs} == {"right"}, result


@pytest.mark.gpu
def test_the_cuda_gemm_of_other_cards_is_right_on_this_one(write):
    source = Path(with_cuda.__file__).with_name("gemm.cu")
    write("other.cu", f'#undef __CUDA_ARCH_FEAT_SM90_ALL\n#include "{source}"')
    kernel = kl.Kernel(
        "other.cu",
        "gemm<__half, true>",
        grid="cdiv(m, 128) * cdiv(n, 128)",
        block=128,
        shared_bytes=96 << 10,
        args="a, b, out, m, n, k, k, 1, n, 1",
    )
    case = "m=1100 n=264 k=520"
    assert "HMMA.16816" in kl.compile("gemm", kernel, cases=case).binaries[0].text("sass")
    assert kl.check("gemm", kernel, cases=case)
