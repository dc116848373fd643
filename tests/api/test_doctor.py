"""doctor on machines that are described to it: a build of torch, a driver, and packages."""

import itertools
import re

import pytest
import torch

from kernellab._api import doctor
from kernellab._runtimes import gpus
from kernellab._toolchains import packages


@pytest.fixture
def examine(monkeypatch):
    """None of these machines has a GPU that its torch can use."""

    def examine(driver=None, cupti=None, **build):
        for name in ("cuda", "hip", "xpu"):
            monkeypatch.setattr(torch.version, name, build.get(name))
        for module in (torch.cuda, torch.xpu):
            monkeypatch.setattr(module, "is_available", lambda: False)
        monkeypatch.setattr(gpus, "driver_cuda_release", lambda: driver)
        monkeypatch.setattr(packages, "version_of", {"cupti-python": cupti}.get)
        doctor._runtime.cache_clear()
        # The parts from cuTile on do not depend on the GPU.
        found = itertools.takewhile(lambda each: each.part != "cuTile", doctor.examine_machine())
        return {finding.part: finding for finding in found}

    return examine


@pytest.mark.parametrize(
    ("machine", "said", "remedy"),
    [
        ({}, "built for the CPU, and there is no NVIDIA driver", "install its driver"),
        ({"driver": (13, 0)}, "built for the CPU", "pip install --force-reinstall torch"),
        ({"driver": (12, 4)}, "built for the CPU", "pip install --force-reinstall torch==2.10.0"),
        ({"cuda": "13.0", "driver": (12, 8)}, "too old", "580 or later, or: pip install"),
        ({"cuda": "12.8", "driver": (11, 8)}, "too old", "525 or later."),
        ({"cuda": "12.8", "driver": (12, 2)}, "shows it no GPU", "CUDA_VISIBLE_DEVICES"),
        ({"hip": "6.4.1", "driver": (13, 0)}, "built for ROCm", "/dev/kfd"),
        ({"xpu": "20250101"}, "built for XPU", "/dev/dri"),
    ],
)
def test_it_says_why_torch_sees_no_gpu(machine, said, remedy, examine):
    finding = examine(**machine)["GPU"]
    assert finding.state == "missing"
    assert said in finding.detail
    assert remedy in finding.detail


@pytest.mark.parametrize("build", [{"hip": "6.4.1"}, {"xpu": "20250101"}])
def test_another_makers_build_is_offered_nothing_of_nvidias_for_its_gpu(build, examine):
    found = examine(**build, cupti="13.0.1")
    assert {found[p].state for p in ("CUPTI timer", "Clocks and energy", "cuBLAS")} == {"unused"}


@pytest.mark.parametrize(
    ("cuda", "cupti", "remedy"),
    [
        ("13.0", "13.2.0", "'cupti-python>=13.0.1,<13.1'"),
        ("13.2", "12.8.0", "'cupti-python>=13.0.1,<13.3'"),
        ("12.6", "13.0.1", "a torch for CUDA 13"),
    ],
)
def test_it_names_a_cupti_that_does_not_match(cuda, cupti, remedy, examine):
    finding = examine(cuda=cuda, cupti=cupti)["CUPTI timer"]
    assert finding.state == "missing"
    assert f"cupti-python {cupti} does not match torch's CUPTI {cuda}" in finding.detail
    assert remedy in finding.detail


@pytest.mark.parametrize(("cuda", "cupti"), [("13.2", "13.0.1"), ("12.9", "12.8.0")])
def test_an_earlier_cupti_of_the_same_cuda_matches(cuda, cupti, examine):
    assert examine(cuda=cuda, cupti=cupti)["CUPTI timer"].state == "unused"


@pytest.mark.gpu
def test_on_a_gpu_with_its_packages_all_of_nvidias_parts_work(cli_after):
    table = cli_after("", "doctor").stdout
    for part in ("GPU", "Guard pages", "CUPTI timer", "Clocks and energy", "cuBLAS", "NVRTC"):
        assert re.search(rf"^{part} +works", table, re.M), table
