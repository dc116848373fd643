import importlib.util
import runpy
from pathlib import Path

import pytest

import kernellab as kl

pytestmark = pytest.mark.usefixtures("shared_builds")

FILES = runpy.run_path(str(Path(__file__).with_name("lazy_project.py")))["FILES"]
ON_THE_CPU = {"compile_only": False, "backends": "triton", "device": "cpu"}


@pytest.fixture
def edit(write):
    for name, text in FILES.items():
        write(name, text)

    def edit(name, old, new):
        assert old in Path(name).read_text()
        write(name, Path(name).read_text().replace(old, new))

    edit("config.yaml", "output_dir", "sass_analysis: {enabled: false}\noutput_dir")
    return edit


@pytest.fixture
def cutile(require):
    require(importlib.util.find_spec("cuda.tile"), "cuTile")


def test_each_type_compiles_for_torchs_tensors_and_cupys_arrays(edit, cutile):
    result = kl.check(pytest_args=["-k", "compile_a"])
    assert result.ok, result
    assert {(run.impl, run.dtype): run.verdict for run in result.runs} == {
        (impl, dtype): "unsupported" if impl == "cublas" else "compiled"
        for impl in ("triton", "cutile", "cublas")
        for dtype in ("f32", "f16")
    }
    assert "hardware.ptxas_path: no effect" in str(result)
    assert Path("made/cutile/total_sm90.sass").exists()
    assert kl.check(backends="cublas").status == 3


def test_the_short_flags_choose_and_quiet_prints_only_a_failure(edit, cli):
    flags = ("-c", "config.yaml", "-k", "total", "-b", "triton", "-s", "512", "-d", "float16", "-q")
    done = cli("bench", *flags, "-o", "json")
    assert (done.returncode, done.stdout) == (0, "")
    [stored] = Path("made").glob("benchmark_results_*")
    [run] = kl.load(stored).runs
    assert (run.impl, run.case, run.dtype) == ("triton", {"size": 512}, "f16")
    assert any("benchmarks.metrics: no effect" in note for note in run.notes)
    done = cli("check", *flags, "--", "-k", "compile_b")
    assert (done.returncode, "test_compile_b" in done.stdout) == (1, True)


def test_inputs_that_are_all_ones_are_drawn(edit):
    edit("config.yaml", "  sizes: [1024]", "  sizes: [1024]\n  name_filter: compile_a")
    assert kl.check(**ON_THE_CPU).ok
    edit("kernels/total/with_triton.py", "tl.load(y", "tl.load(x")
    assert {run.verdict for run in kl.check(**ON_THE_CPU).runs} == {"wrong"}


def test_a_kernels_own_section_gives_its_axes_and_its_class_switches_tf32_on(edit):
    result = kl.check(kernel="outer", **ON_THE_CPU)
    assert result.ok, result
    assert [run.case for run in result.runs] == [{"m": m, "n": 96, "k": 48} for m in (32, 64)]
    edit("kernels/outer/with_triton.py", "allow_tf32 = True", "allow_tf32 = False")
    assert kl.check(kernel="outer", **ON_THE_CPU).status == 1


def test_the_code_of_two_back_ends_is_compared_for_every_kernel_that_is_named(edit, cutile, cli):
    edit("config.yaml", "sass_analysis: {enabled: false}\n", "")
    done = cli("diff", "-k", "total")
    assert done.returncode == 0, done.stderr
    assert "cutile" in done.stdout
    [binary] = kl.compile("config.yaml:outer").binaries
    assert binary.launch.grid == (128 // 32, 64 // 32, 1)


@pytest.mark.gpu
def test_classes_on_cupys_arrays_are_checked_and_timed_natively(edit, cutile, require):
    require(importlib.util.find_spec("cupy"), "CuPy")
    result = kl.bench(compile_only=False)
    assert result.ok, result
    assert {(run.verdict, len(run.samples_us)) for run in result.runs} == {("right", 5)}
    edit("kernels/total/with_cublas.py", "x + y", "x + x")
    assert kl.bench(compile_only=False, backends="cublas").runs[0].verdict == "wrong"
