import pytest
from swiglu import problem, wide

import kernellab as kl


@pytest.mark.kernellab(cases=["m=3 n=1008", "m=4096 n=14336"], target="sm_90")
def test_swiglu(lab):
    lab.verify(
        problem,
        wide,
        kl.has(r"LDG\.E\.128", stage="sass"),
        kl.faster_than("reference", by=1.3, when="m >= 4096"),
    )
