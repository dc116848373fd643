"""The pytest plugin: a kernel's answer, its code and its speed, as separate tests.

pytest loads this in every project where kernellab is installed, so it imports nothing heavy.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from kernellab._api.pytest_layers import Layer
    from kernellab._model.expectation import Expectation
    from kernellab._results.result import Result


class Lab:
    """One layer of a test.

    Attributes:
        layer: "answer", "code" or "speed".
        case: The axes that the mark gave, or None for the problem's own cases.
        target: What the layer of code compiles for, if the mark named any.
    """

    def __init__(self, layer: Layer) -> None:
        self._layer = layer
        self.layer, self.case, self.target = layer.name, layer.case, layer.target

    def verify(self, problem: object, impl: object, *expectations: Expectation) -> Result:
        """Fails unless this layer holds, and skips if this machine cannot tell.

        The `expectations` are added to those of `Impl(expect=...)`.
        """
        __tracebackhide__ = True
        from kernellab._api.pytest_layers import Untestable

        try:
            result = self._layer.run(problem, impl, expectations)
        except Untestable as why:
            pytest.skip(f"{self.layer}: {why}")
        if not result.ok:
            pytest.fail(repr(result), pytrace=False)
        return result


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "kernellab(cases, target, **options): runs the test once for each layer, case and target; "
        "the test calls lab.verify(problem, impl, *expectations)",
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if not (mark := metafunc.definition.get_closest_marker("kernellab")):
        return
    from kernellab._api.pytest_layers import layers_of
    from kernellab._model.errors import UsageError

    try:
        if mark.args or "lab" not in metafunc.fixturenames:
            raise UsageError("Give the mark only keywords, and the test a parameter `lab`.")
        layers = layers_of(dict(mark.kwargs))
    except UsageError as error:
        message = f"{metafunc.definition.nodeid}: {error}"
        raise pytest.fail.Exception(message, pytrace=False) from None
    metafunc.parametrize("lab", layers, indirect=True, ids=str)


@pytest.fixture
def lab(request: pytest.FixtureRequest) -> Lab:
    """For tests with the mark `kernellab`: `lab.verify(problem, impl, *expectations)`."""
    if not hasattr(request, "param"):
        pytest.fail("`lab` needs @pytest.mark.kernellab on the test.", pytrace=False)
    return Lab(request.param)
