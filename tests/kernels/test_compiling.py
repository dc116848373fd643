import importlib.util

import pytest
import torch

import kernellab as kl
from kernellab._toolchains.versions import nvrtc_library
from kernellab.kernels.gemm import with_cuda

pytestmark = pytest.mark.usefixtures("shared_builds")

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
def test_it_compiles_in_three_languages_for_three_gpus(problem):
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
        assert binary.resources.spill_bytes <= 512
        assert 0 < binary.resources.occupancy <= 1
        if problem == "add":
            assert "LDG.E.128" in sass
        else:
            assert MATRIX_INSTRUCTIONS["sm_80" if is_portable else binary.target] in sass


@pytest.mark.parametrize(
    ("problem", "impls"),
    [
        ("gemm_nt", "triton cuda"),
        ("gemv", "triton cuda"),
        ("softmax", "triton cutile cuda"),
        ("rms_norm", "triton cuda"),
        ("attention", "triton cuda"),
    ],
)
def test_the_others_meet_their_expectations_on_ampere_and_hopper(problem, impls):
    result = kl.compile(problem, impls.split(), target="sm_80,sm_90")
    assert result.ok, result
    assert {run.verdict for run in result.runs} == {"compiled"}
    assert max(binary.resources.spill_bytes for binary in result.binaries) <= 512
    assert all(run.expectations for run in result.runs if run.impl != "cutile")


def test_the_cuda_gemm_of_hopper_fetches_multiplies_and_stores_asynchronously():
    if (release := nvrtc_library()).startswith("12."):
        pytest.skip(f"NVRTC {release} waits for each wgmma; overlapping them needs NVRTC 13")
    in_pairs = lambda a, b: with_cuda.matmul(a, b, tile=(256, 128, 2, 1, 1))  # noqa: E731
    [binary] = kl.compile("gemm", in_pairs, dtype="bf16", target="sm_90").binaries
    assert binary.launch.cluster == (2, 1, 1)
    kl.assert_code(
        binary,
        kl.has(r"UTMALDG\S*MULTICAST", stage="sass"),
        kl.in_order("HGMMA.64x256x16", "DEPBAR.LE gsb0, 0x1", "STSM", "UTMASTG", stage="sass"),
        kl.lacks("spills"),
    )


def test_the_cuda_scaled_gemm_keeps_a_product_in_flight_while_it_adds_the_last():
    if (release := nvrtc_library()).startswith("12."):
        pytest.skip(f"NVRTC {release} waits for each wgmma; overlapping them needs NVRTC 13")
    case = "m=256 n=8192 k=8192 blocks=True"
    [binary] = kl.compile("scaled_gemm", "cuda", cases=case, target="sm_90").binaries
    kl.assert_code(binary, kl.in_order("DEPBAR.LE gsb0, 0x1", "FFMA", "QGMMA", stage="sass"))


def test_the_cuda_attention_of_hopper_keeps_a_product_in_flight_during_the_softmax():
    [binary] = kl.compile("attention", "cuda", cases="s=1024 causal=False", target="sm_90").binaries
    kl.assert_code(
        binary, kl.in_order("DEPBAR.LE gsb0, 0x1", "MUFU.EX2", "DEPBAR.LE gsb0, 0x0", stage="sass")
    )


@pytest.mark.parametrize("problem", ["softmax", "rms_norm"])
@pytest.mark.parametrize(("n", "blocks"), [(131072, [1, 6, 6]), (262144, [1, 16, 8])])
def test_a_long_row_is_shared_where_there_are_clusters(problem, n, blocks):
    result = kl.compile(problem, "cuda", cases={"m": 4, "n": n}, target="sm_80,sm_90,sm_100")
    assert result.ok, result
    assert [binary.launch.cluster[0] for binary in result.binaries] == blocks


def test_triton_compiles_for_amd(require_triton):
    require_triton((3, 5), "compiling for AMD GPUs")
    [binary] = kl.compile("gemm", "triton", target="gfx942").binaries
    assert "v_mfma" in binary.text("amdgcn")
    assert binary.stages["hsaco"].startswith(b"\x7fELF")
    assert binary.launch.block == (4 * 64, 1, 1)
    assert binary.resources.registers > 64
    assert 0 < binary.resources.occupancy < 1


def test_a_target_that_triton_does_not_know_is_not_the_kernels_fault():
    [run] = kl.compile("add", "triton", target="sm_110").runs
    assert run.verdict == "compiled" or "does not know sm_110" in run.reason, run


LOADED = """
    import sys, torch, kernellab as kl
    from kernellab._runtimes.cuda.launch_trace import Watcher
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
def test_a_closed_librarys_kernel_is_seen_on_the_gpu(tmp_path):
    result = kl.compile("gemm", "cublas", "torch", cases="m=n=k=2048", out=tmp_path / "out")
    assert [run.verdict for run in result.runs] == ["compiled", "compiled"], result
    assert all("MMA" in binary.text("sass") for binary in result.binaries)
    assert all(binary.resources.occupancy > 0 for binary in result.binaries)
    sm = "".join(map(str, torch.cuda.get_device_capability()))
    assert (tmp_path / "out" / "cublas" / f"gemm_sm{sm}.sass").exists()


@pytest.mark.gpu
def test_the_kernel_of_torch_compile_is_seen_on_the_gpu(write):
    write("mine.py", "import torch\nadd = torch.compile(lambda a, b: a + b)")
    result = kl.compile("add", "mine.py:add", cases="n=4096")
    [binary] = result.binaries
    assert (result.status, binary.name[:7]) == (0, "triton_")
    assert "FADD" in binary.text("sass")
