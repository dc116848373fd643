"""The NVIDIA study as tests: the same answers, the intended instructions, and the speed."""

from pathlib import Path

import pytest

import kernellab as kl

PROBLEM = f"{Path(__file__).with_name('on_nvidia.py')}:PROBLEM"


@pytest.mark.kernellab(cases="m=n=k=256", target="sm_90")
@pytest.mark.parametrize("impl", ["pointers", "block pointers"])
def test_pointers_have_no_tma_loads(lab, impl):
    lab.verify(PROBLEM, impl)


@pytest.mark.kernellab(cases="m=n=k=256,4096", target="sm_90")
def test_descriptors_have_tma_loads(lab):
    lab.verify(PROBLEM, "descriptors", kl.faster_than("pointers", when="m >= 4096 and sm == 90"))
