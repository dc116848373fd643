"""A lab for GPU kernels: is it right, how fast is it, and why?"""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# Each name loads when it is first used, so importing the package costs nothing.
_HOMES = {
    "assert_matches": "_api.matching",
    "time": "_api.timing",
    "Problem": "_api.problem",
    "Impl": "_model.problem",
    "Kernel": "_launch.kernel",
    "check": "_api.commands",
    "bench": "_api.commands",
    "tune": "_api.commands",
    "trace": "_api.tracing",
    "Trace": "_api.tracing",
    "swap": "_api.swapping",
    "compile": "_api.commands",
    "Compilation": "_results.result",
    "Binary": "_model.binary",
    "TensorMap": "_launch.tensor_map",
    "capture": "_api.capturing",
    "Capture": "_api.capturing",
    "replay": "_api.replaying",
    "calls": "_api.calls",
    "compare": "_results.comparison",
    "Comparison": "_results.comparison",
    "diff": "_api.diffing",
    "Diff": "_results.diff",
    "profile": "_api.profiling",
    "Profile": "_api.profiling",
    "assert_code": "_api.asserting",
    "has": "_model.expectation",
    "lacks": "_model.expectation",
    "in_order": "_model.expectation",
    "at_most": "_model.expectation",
    "faster_than": "_model.expectation",
    "Result": "_results.result",
    "Interrupted": "_results.result",
    "load": "_api.reporting",
    "Run": "_model.run",
    "Interval": "_model.run",
    "close": "_check.comparisons",
    "same_choice": "_check.comparisons",
    "UsageError": "_model.errors",
    "Unsupported": "_model.errors",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from kernellab._api.asserting import assert_code as assert_code
    from kernellab._api.calls import calls as calls
    from kernellab._api.capturing import Capture as Capture
    from kernellab._api.capturing import capture as capture
    from kernellab._api.commands import bench as bench
    from kernellab._api.commands import check as check
    from kernellab._api.commands import compile as compile
    from kernellab._api.commands import tune as tune
    from kernellab._api.diffing import diff as diff
    from kernellab._api.matching import assert_matches as assert_matches
    from kernellab._api.problem import Problem as Problem
    from kernellab._api.profiling import Profile as Profile
    from kernellab._api.profiling import profile as profile
    from kernellab._api.replaying import replay as replay
    from kernellab._api.reporting import load as load
    from kernellab._api.swapping import swap as swap
    from kernellab._api.timing import time as time
    from kernellab._api.tracing import Trace as Trace
    from kernellab._api.tracing import trace as trace
    from kernellab._check.comparisons import close as close
    from kernellab._check.comparisons import same_choice as same_choice
    from kernellab._launch.kernel import Kernel as Kernel
    from kernellab._launch.tensor_map import TensorMap as TensorMap
    from kernellab._model.binary import Binary as Binary
    from kernellab._model.errors import Unsupported as Unsupported
    from kernellab._model.errors import UsageError as UsageError
    from kernellab._model.expectation import at_most as at_most
    from kernellab._model.expectation import faster_than as faster_than
    from kernellab._model.expectation import has as has
    from kernellab._model.expectation import in_order as in_order
    from kernellab._model.expectation import lacks as lacks
    from kernellab._model.problem import Impl as Impl
    from kernellab._model.run import Interval as Interval
    from kernellab._model.run import Run as Run
    from kernellab._results.comparison import Comparison as Comparison
    from kernellab._results.comparison import compare as compare
    from kernellab._results.diff import Diff as Diff
    from kernellab._results.result import Compilation as Compilation
    from kernellab._results.result import Interrupted as Interrupted
    from kernellab._results.result import Result as Result
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'kernellab' has no attribute '{name}'")
        return getattr(importlib.import_module(f"kernellab.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*_HOMES, "__version__"]
