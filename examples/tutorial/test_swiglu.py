from pathlib import Path

import pytest

import kernellab as kl

FILE = Path(__file__).with_name("swiglu.py")


@pytest.mark.kernellab(cases=["m=3 n=1008", "m=4096 n=14336"], target="sm_90")
def test_swiglu(lab):
    lab.verify(
        f"{FILE}:problem",
        f"{FILE}:wide",
        kl.has(r"LDG\.E\.128", stage="sass"),
        kl.faster_than("reference", by=1.3, when="m >= 4096"),
    )
