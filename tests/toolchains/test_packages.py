"""The optional packages: what happens without them, and the commands that install them."""

import importlib.metadata
import re
import shlex
import sys
from pathlib import Path

import pytest
import torch

import kernellab as kl
from kernellab._files.bundled import bundled_problems
from kernellab._runtimes import opencl, vulkan
from kernellab._toolchains import packages, programs

ROOT = Path(__file__).parents[2]
BARE = "import sys; sys.modules.update(dict.fromkeys('triton cupti pynvml nvmath'.split()))\n"
# A machine with none of NVIDIA's Python packages has no `cuda` at all.
BARE += """
class NoCuda:
    def find_spec(self, name, path=None, target=None):
        if name == "cuda":
            raise ModuleNotFoundError("No module named 'cuda'", name=name)
for name in [name for name in sys.modules if name.partition(".")[0] == "cuda"]:
    del sys.modules[name]
sys.meta_path.insert(0, NoCuda())
"""


@pytest.fixture
def extras():
    project = pytest.importorskip("tomllib").loads((ROOT / "pyproject.toml").read_text())["project"]
    stated = project["optional-dependencies"]
    return {name: {line.partition(";")[0] for line in lines} for name, lines in stated.items()}


def build_for(monkeypatch, **versions):
    for name in ("cuda", "hip", "xpu"):
        monkeypatch.setattr(torch.version, name, versions.get(name))


def asked_for(command):
    return set(shlex.split(command, comments=True)[2:])


def test_no_command_installs_kernellab_by_name():
    """An index may have a stranger's package of that name."""
    files = [*ROOT.glob("src/**/*.py"), *ROOT.glob("docs/*.md"), ROOT / "README.md"]
    assert [f.name for f in files if re.search(r"pip install\W+kernellab", f.read_text())] == []


@pytest.mark.parametrize(("cuda", "extra"), [("12.6", "cu12"), ("13.0", "cu13"), (None, "cu13")])
def test_the_commands_install_the_extra_that_suits_torch(cuda, extra, extras, monkeypatch):
    build_for(monkeypatch, cuda=cuda)
    modules = ["nvmath", "pynvml", *(["cupti"] if extra == "cu13" else [])]
    said = [packages.missing_package(ModuleNotFoundError(name=name)) for name in modules]
    commands = [packages.install_nvrtc(), *(each.partition("it: ")[2] for each in said)]
    assert set().union(*map(asked_for, commands)) == extras[extra]


def test_the_other_commands_ask_for_what_their_extras_do(extras):
    assert asked_for(vulkan.INSTALL) == extras["vulkan"]
    assert asked_for(opencl.INSTALL) == extras["opencl"]
    assert asked_for(packages.INSTALL_CUTILE) == extras["cutile"]


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="cupti-python 12 has no wheel for it")
def test_cupti_for_cuda_12_is_installed_without_its_pins(monkeypatch):
    build_for(monkeypatch, cuda="12.8")
    assert packages.install_cupti().endswith("pip install --no-deps cupti-python==12.8.0")


@pytest.mark.parametrize(
    ("build", "stated", "command"),
    [
        ({}, [], "pip install 'triton>=3.4'"),
        ({"cuda": "12.8"}, ['triton==3.4.0; os_name == "posix"'], "pip install triton==3.4.0"),
        ({"hip": "6.4"}, ["pytorch-triton-rocm==3.4.0"], "pip install pytorch-triton-rocm==3.4.0,"),
        ({"xpu": "20250301"}, ["triton-xpu==3.6.0"], "pip install triton-xpu==3.6.0,"),
    ],
)
def test_a_gpu_build_is_offered_its_own_triton(build, stated, command, monkeypatch):
    build_for(monkeypatch, **build)
    monkeypatch.setattr(importlib.metadata, "requires", lambda _: ["sympy", *stated])
    assert packages.install_triton().startswith(command)


def test_the_wheels_of_cuda_12_are_found_after_those_of_13(tmp_path, monkeypatch):
    for folder in ("cuda_cupti", "cu13", "cudnn"):
        (tmp_path / folder).mkdir()
    monkeypatch.setattr(programs, "_package_folders", lambda _: [tmp_path])
    assert [folder.name for folder in programs.wheel_folders()] == ["cu13", "cuda_cupti"]


def test_with_only_torch_it_checks_and_times_and_names_the_rest(cli_after):
    options = ["--case", "n=64", "--rounds", 4, "--device", "cpu", "--json", "out.json"]
    done = cli_after(BARE, "bench", "add", *options)
    assert done.returncode == 0, done.stdout + done.stderr
    runs = {run.impl: run for run in kl.load("out.json").runs}
    assert runs["torch"].time_us
    assert runs["triton"].verdict == runs["cutile"].verdict == "unsupported"
    assert runs["triton"].reason.startswith("It needs Triton. Install it: pip install")
    assert runs["cutile"].reason.startswith("It needs cuTile. Install it: pip install 'cuda-tile")


def test_with_only_torch_every_bundled_problem_loads(python):
    imports = "".join(f"import kernellab.kernels.{name}\n" for name in bundled_problems())
    done = python("-c", BARE + imports)
    assert done.returncode == 0, done.stderr


def test_a_file_that_imports_a_missing_triton_is_told_the_command(cli_after, write):
    write("mine.py", "import triton\ndef add(a, b): ...")
    done = cli_after(BARE, "check", "add", "mine.py:add", "--device", "cpu")
    assert done.returncode == 2
    assert "Cannot import mine.py. It needs Triton. Install it: pip install" in done.stderr
