"""The pytest plugin, and the studies in examples/ that use it."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

import kernellab as kl
import kernellab._api.asserting  # pytester would unload what its runs are the first to import.
import kernellab._api.pytest_layers

pytest_plugins = ["pytester"]

HOME = str(Path.home())
STUDY = Path(__file__).parents[2] / "examples" / "block_loads"
SPEED = "passed" if torch.cuda.is_available() else "skipped"


@pytest.fixture
def run(pytester, monkeypatch):
    """The outcome of each test, by its name, and the text of the failures."""
    monkeypatch.setenv("HOME", HOME)  # With pytester's own, each test would start fork servers.

    def run(*arguments):
        recorder = pytester.inline_run("-p", "kernellab._pytest_plugin", *arguments)
        reports = recorder.getreports(["pytest_runtest_logreport", "pytest_collectreport"])
        calls = [report for report in reports if report.when == "call"]
        failures = "\n".join(report.longreprtext for report in reports if report.failed)
        return {report.nodeid.partition("[")[2][:-1]: report.outcome for report in calls}, failures

    return run


@pytest.fixture
def study(pytester):
    """A copy of the example, in which a test may replace something."""
    shutil.copytree(STUDY, pytester.path, dirs_exist_ok=True)

    def edit(name, old, new):
        text = (pytester.path / name).read_text()
        assert old in text
        (pytester.path / name).write_text(text.replace(old, new))

    return edit


@pytest.fixture
def xpu(require):
    return require(os.environ.get("KERNELLAB_XPU_PYTHON"), "triton-xpu")


def test_each_layer_case_and_target_is_a_test_of_its_own(pytester, run):
    pytester.makepyfile("""
        import pytest, kernellab as kl

        quick = kl.faster_than("torch", by=0.2)

        @pytest.mark.kernellab(cases="n=4096", target="sm_80,sm_120")
        def test_add(lab):
            lab.verify("add", "triton", kl.has("LDCU", stage="sass"), quick)
    """)
    outcomes, failures = run()
    assert outcomes == {
        "answer-n=4096": "passed",
        "code-n=4096-sm_80": "failed",
        "code-n=4096-sm_120": "passed",
        "speed-n=4096": SPEED,
    }
    assert "Expected: it has 'LDCU' in sass." in failures


def test_a_wrong_answer_a_slow_kernel_and_missing_code_each_fail(pytester, run):
    pytester.makepyfile("""
        import time, pytest, kernellab as kl

        def dawdle(a, b):
            time.sleep(0.02)
            return a + b

        @pytest.mark.kernellab(cases="n=64", device="cpu", rounds=6)
        def test_slow(lab):
            lab.verify("add", dawdle, kl.faster_than("torch"), kl.lacks("spills"))

        @pytest.mark.kernellab(cases="n=65", device="cpu")
        def test_wrong(lab):
            lab.verify("add", lambda a, b: a - b)
    """)
    assert run()[0] == {
        "answer-n=64": "passed",
        "code-n=64": "failed",
        "speed-n=64": "failed",
        "answer-n=65": "failed",
        "code-n=65": "skipped",
        "speed-n=65": "failed",
    }


def test_a_kernel_that_refuses_the_named_case_fails(pytester, run):
    pytester.makepyfile("""
        import pytest

        def refuses(a, b):
            assert len(a) != 64

        @pytest.mark.kernellab(cases="n=64", device="cpu")
        def test_add(lab):
            lab.verify("add", refuses)
    """)
    assert run("-k", "answer")[0] == {"answer-n=64": "failed"}


def test_a_mistyped_option_stops_the_collection(pytester, run):
    pytester.makepyfile("import pytest\n@pytest.mark.kernellab(targets=90)\ndef test_it(lab): ...")
    assert "Did you mean 'target'" in run()[1]


def test_loading_the_plugin_imports_nothing_heavy(python):
    heavy = "{'torch', 'numpy', 'rich', 'msgspec'} & set(sys.modules)"
    done = python("-c", f"import sys, kernellab._pytest_plugin; print({heavy})")
    assert done.stdout == "set()\n"


def test_the_nvidia_study_holds(study, run):
    # Triton's interpreter needs seconds for each answer, so without a GPU one must do.
    chosen = "" if torch.cuda.is_available() else "descriptors or code"
    outcomes, failures = run("test_nvidia.py", "-k", chosen)
    assert not failures
    assert outcomes["code-m=256,n=256,k=256-sm_90-pointers"] == "passed"
    assert outcomes["code-m=4096,n=4096,k=4096-sm_90"] == "passed"
    assert outcomes["answer-m=256,n=256,k=256"] == "passed"
    assert outcomes["answer-m=4096,n=4096,k=4096"] == SPEED
    assert outcomes["speed-m=4096,n=4096,k=4096"] == SPEED


def test_the_nvidia_study_fails_without_descriptors(study, run):
    study("on_nvidia.py", "descriptors, a, b, TensorDescriptor.from_tensor", "pointers, a, b")
    outcomes, failures = run("test_nvidia.py", "-k", "descriptors and code and 4096")
    assert list(outcomes.values()) == ["failed"]
    assert "Expected: it has block_loads" in failures


def test_the_intel_study_holds(study, run, xpu):
    outcomes, failures = run("test_intel.py")
    assert list(outcomes.values()) == ["passed"] * 3, failures


def test_the_intel_study_fails_without_the_pass(study, run, xpu):
    study("test_intel.py", '{RAISING: "1"}', "{}")
    outcomes, failures = run("test_intel.py", "-k", "raised")
    assert outcomes == {"raised pointers": "failed"}
    assert "Expected: it has block_loads" in failures


def test_features_and_patterns_are_found_in_spirv_alone(xpu, require, tmp_path, monkeypatch):
    folder = require(os.environ.get("KERNELLAB_SPIRV_DIS_BIN"), "a recent spirv-dis")
    monkeypatch.setenv("PATH", folder, prepend=os.pathsep)
    for kernel, expect in (("pointers", kl.lacks), ("block_pointers", kl.has)):
        subprocess.run(
            [xpu, "-EB", STUDY / "compile_for_xpu.py", kernel, tmp_path, "256"], check=True
        )
        module = tmp_path / "256" / f"{kernel}.spv"
        kl.assert_code(module, expect("block_loads"), kl.has("tensor_cores"))
        kl.assert_code(module, kl.has("OpEntryPoint Kernel", stage="spv", count=1))
    with pytest.raises(AssertionError, match="shows whether it has spills"):
        kl.assert_code(module, kl.lacks("spills"))
