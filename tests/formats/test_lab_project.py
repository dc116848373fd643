import csv
import importlib.util
import runpy
from pathlib import Path

import pytest
import torch

import kernellab as kl
from kernellab._formats.lab_project.shapes import protocol_of

pytestmark = pytest.mark.usefixtures("shared_builds")

FILES = runpy.run_path(str(Path(__file__).with_name("six_steps.py")))["FILES"]
SUITE = "tests/test_matmul/test_triton_matmul.py"


@pytest.fixture
def project(write):
    for name, text in FILES.items():
        write(name, text)

    def edit(name, old, new):
        assert old in Path(name).read_text()
        write(name, Path(name).read_text().replace(old, new))

    return edit


def verdicts(result):
    return {(run.problem, run.impl): run.verdict for run in result.runs}


def test_a_project_passes_in_compile_only_mode(project, require):
    require(importlib.util.find_spec("cuda.tile"), "cuTile")
    result = kl.check()
    assert result.ok, result
    assert verdicts(result) == {
        **{("add", name): "compiled" for name in ("triton", "cutile")},
        **{("add", name): "unsupported" for name in ("pytorch", "cublas")},
        ("matmul", "triton"): "compiled",
        ("matmul", "cublas"): "unsupported",
    }
    assert f"{SUITE}: 1 passed, 2 skipped." in str(result)
    assert result.binaries[-1].launch.grid == (256 // 32, 256 // 32, 1)
    for name in ("triton/add", "triton/matmul", "cutile/add"):
        assert "code for sm_100" in Path(f"outputs/{name}_sm100.sass").read_text()
        assert Path(f"outputs/{name}_sm100.cubin").read_bytes().startswith(b"\x7fELF")
    assert ".target sm_100" in Path("outputs/triton/add_sm100.ptx").read_text()


def test_bench_takes_the_flags_and_the_metrics_and_writes_results(project, cli):
    project("config.yaml", "compile_only", "native")
    done = cli("bench", "--backend", "triton", "--sizes", "64,96", "--compile-only")
    assert done.returncode == 0, done.stderr
    [stored] = Path("outputs").glob("benchmark_results_*.json")
    runs = kl.load(stored).runs
    assert [(run.problem, *run.case.values()) for run in runs] == [
        (kernel, size) for kernel in ("add", "matmul") for size in (64, 96)
    ]
    assert (runs[2].flops, runs[2].bytes) == (2 * 64**3 - 64**2, 16 * 64**2)
    assert len(list(csv.DictReader(stored.with_suffix(".csv").read_text().splitlines()))) == 4


def test_a_failing_suite_fails_its_own_backend_only(project, write, cli):
    write("tests/test_add/test_cutile_add.py", "def test_compile(): import os; os.abort()")
    write("tests/test_add/test_triton_add.py", "def test_compile(): assert 1 + 1 == 3")
    write("tests/test_add/test_pytorch_add.py", "raise SystemExit('it must not be run')")
    result = kl.check("config.yaml:add", backends=["triton", "cutile"], sizes=128)
    failed = {run.case["test"]: run.verdict for run in result.runs if "test" in run.case}
    assert failed == {
        "tests/test_add/test_cutile_add.py::test_compile": "crashed",
        "tests/test_add/test_triton_add.py::test_compile": "wrong",
    }
    assert result.status == 1


def test_natively_the_lab_finds_what_the_suite_misses(project, device):
    project("config.yaml", "compile_only", "native")
    project("config.yaml", "enabled: true\n  compare", "enabled: false\n  compare")
    Path(SUITE).unlink()
    options = {"backends": "triton", "device": device}
    assert kl.check("config.yaml:matmul", sizes=64, **options)
    assert kl.check("config.yaml:matmul", sizes=48, **options).runs[0].verdict == "wrong"


@pytest.mark.gpu
def test_a_project_is_checked_natively(project):
    project("config.yaml", "compile_only", "native")
    checked = kl.check("config.yaml:matmul")
    assert checked.ok, checked
    assert f"{SUITE}: 3 passed." in str(checked)


@pytest.mark.gpu
@pytest.mark.parametrize("kernel", ["add", "matmul"])
def test_a_project_is_timed_natively(project, kernel, require):
    require(kernel != "add" or importlib.util.find_spec("cuda.tile"), "cuTile")
    project("config.yaml", "compile_only", "native")
    timed = kl.bench(f"config.yaml:{kernel}")
    assert timed.ok, timed
    has_cupy = importlib.util.find_spec("cupy")
    ran = [run for run in timed.runs if has_cupy or (run.problem, run.impl) != ("matmul", "cublas")]
    assert {(run.verdict, len(run.samples_us)) for run in ran} == {("right", 7)}, timed
    sm = "".join(map(str, torch.cuda.get_device_capability()))
    assert Path(f"outputs/triton/{kernel}_sm{sm}.sass").exists()


def test_a_wrong_name_gets_the_nearest(project, cli):
    assert "Did you mean 'triton'" in cli("bench", "--backend", "trition").stderr
    project("config.yaml", "  add:", "  ad:")
    done = cli("bench")
    assert (done.returncode, "Did you mean 'add'" in done.stderr) == (2, True)


def test_shapes_are_learnt_from_create_inputs():
    def create(size, dtype=torch.float16):
        weights = torch.zeros(size // 4, 2 * size + 1, dtype=dtype, device="cuda").T
        return weights, torch.zeros(int(size**0.5), 7, dtype=torch.int32).to("cpu"), 0.5

    protocol = protocol_of(create, lambda w, ids, scale: w * scale)
    assert protocol.signature == (
        "w:T[size//4,2*size+1].T ids:i32[sqrt(size)//1,7] -> out:T[2*size+1,size//4]"
    )
    assert (protocol.dtype, protocol.constants, protocol.fills) == ("f16", {2: 0.5}, False)


def test_a_new_project_works_as_it_is(write, cli):
    assert cli("new", "my-kernel").returncode == 0
    done = cli("check", "my-kernel", "--sizes", 1000)
    assert done.returncode == 0, done.stdout
    assert "tests/test_my_kernel.py: 2 passed." in done.stdout
    assert (cli("new", "my-kernel").returncode, cli("new", "1st").returncode) == (2, 2)
