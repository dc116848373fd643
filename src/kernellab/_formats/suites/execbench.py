"""A definition of SOL-ExecBench or flashinfer-bench, at each of its workloads."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from kernellab._check.tensors import Tensors, torch_dtype
from kernellab._formats.suites import definitions
from kernellab._formats.suites.definitions import Input, Tolerance, Workload
from kernellab._formats.suites.execbench_inputs import named_input, plain_input, saved_input
from kernellab._formats.suites.execbench_solutions import Sources
from kernellab._formats.suites.instance import Instance, as_numbers, as_tolerance, share_close
from kernellab._formats.suites.kinds import Kind
from kernellab._formats.suites.problem import Solution
from kernellab._formats.suites.sources import SolutionModule, build_folder, members_of, stage
from kernellab._formats.suites.suite import Suite, case_name
from kernellab._model.cases import Case, Point
from kernellab._model.dtypes import DTYPES, ENCODINGS, dtype_name
from kernellab._model.errors import Unsupported, UsageError
from kernellab._model.formula import Formula
from kernellab._model.options import Options
from kernellab._model.problem import Impl

_LINE = "workload"
"""In a case, tells apart workloads that differ only in their saved inputs."""


class _Instance(Instance):
    def __init__(self, suite: "ExecBench", workload: Workload, case: Case) -> None:
        super().__init__(suite.device)
        self._suite, self._definition, self._workload = suite, suite.definition, workload
        self.zeroes_outputs = not workload.is_trace
        share = 0.95 if "moe_fp8_block_scale" in suite.name else 1.0
        usual = Tolerance(required_matched_ratio=share) if workload.is_trace else Tolerance()
        self._rule = workload.tolerance or usual
        self._values: dict[str, Any] = {
            name: case.values[case_name(name)]
            for name in (*self._definition.axes, *self._definition.inputs)
            if case_name(name) in case.values
        }
        axes = self._definition.axes
        self._values |= {name: axis.value for name, axis in axes.items() if axis.type == "const"}
        for name in (name for name, axis in axes.items() if axis.type == "expr"):
            self._values[name] = self._length(str(axes[name].expression))

    def _length(self, text: str) -> int:
        length = Formula(text)(self._values)
        if length < 0 or length % 1:
            raise UsageError(
                f"{self._suite.path}: the axis {text} is {length}. Choose other sizes."
            )
        return int(length)

    def generate(self, seed: int, is_own: bool) -> dict[str, Any]:
        given = {n: self._workload.inputs.get(n, Input("random")) for n in self._definition.inputs}
        made = {}
        if any(each.type == "custom" for each in given.values()):
            make = getattr(self._suite.module, str(self._definition.custom_inputs_entrypoint))
            made = make(dict(self._values), self.device)
        with self.device:
            return {
                name: made[name] if each.type == "custom" else self._input(name, each, is_own)
                for name, each in given.items()
            }

    def _input(self, name: str, given: Input, is_own: bool) -> Any:
        declared = self._definition.inputs[name]
        if given.type == "scalar":
            value = self._values.get(name, given.value)
            return given.value if value == given.value else value  # 1 stays an integer.
        dtype = _dtype(declared.dtype)
        shape = [self._length(str(axis)) for axis in declared.shape or ()]
        if given.type == "safetensors":
            tensor = saved_input(given, self._suite.workloads_path)
            if (list(tensor.shape), tensor.dtype) != (shape, dtype):
                raise UsageError(
                    f"{given.path}: '{given.tensor_key}' is {tensor.dtype}{list(tensor.shape)}, "
                    f"and this case needs {dtype}{shape}. Take the workload's own sizes."
                )
            return tensor
        if declared.shape is None:
            return plain_input([], dtype).item()
        if self._workload.is_trace:
            tensor = plain_input(shape, dtype)
        else:
            tensor = named_input(name, declared.description or "", shape, dtype, is_own)
        is_sampled = self._definition.op_type == "sampling" and name == "probs"
        return tensor.softmax(-1) if is_sampled else tensor

    def reference(self, *arguments: Any) -> Any:
        return self._suite.module.run(*arguments)

    def results(self, returned: Any) -> list[Any]:
        outputs = self._definition.outputs
        if isinstance(returned, dict):
            returned = [returned[name] for name in outputs if name in returned]
        values = super().results(returned)
        for place, (value, declared) in enumerate(zip(values, outputs.values(), strict=False)):
            if isinstance(value, int | float):
                values[place] = torch.tensor(
                    value, dtype=_dtype(declared.dtype), device=self.device
                )
        return values

    def accepts(self, inputs: Tensors, got: list[torch.Tensor]) -> bool:
        return all(map(self._accepts, got, self.wanted(inputs)))

    def _accepts(self, got: torch.Tensor, want: torch.Tensor) -> bool:
        rule, got, want = self._rule, as_numbers(got).float(), as_numbers(want).float()
        if rule.allow_negative_inf:
            kept = ~(got.isneginf() & want.isneginf())
            got, want = got[kept], want[kept]
        if not (got.isfinite().all() and want.isfinite().all()):
            return False
        if not self._workload.is_trace and want.any() and not got.any():
            return False
        if rule.max_error_cap is not None and ((got - want).abs() > rule.max_error_cap).any():
            return False
        return share_close(got, want, rule.max_rtol, rule.max_atol) >= rule.required_matched_ratio

    def tolerance(self) -> float:
        """A looser one than the suite's default is no rounding: it would let zeros pass."""
        return as_tolerance(min(self._rule.max_rtol, 2 * Tolerance().max_rtol))


def _dtype(spelling: str) -> torch.dtype:
    try:
        name = dtype_name(spelling)
        return torch_dtype(ENCODINGS.get(name) or DTYPES[name])
    except (UsageError, KeyError):
        raise Unsupported(f"The lab has no type {spelling}.") from None


class ExecBench(Suite):
    def __init__(self, kind: Kind, path: Path, options: Options) -> None:
        super().__init__(kind, path, options)
        self.definition = definition = definitions.read_definition(path)
        self.workloads_path = definitions.find_workloads(path, definition)
        self._workloads = definitions.read_workloads(self.workloads_path, definition)
        self.title = "flashinfer-bench" if self._workloads[0].is_trace else "SOL-ExecBench"
        self._points = [self._point(workload) for workload in self._workloads]
        if any(i.type == "safetensors" for w in self._workloads for i in w.inputs.values()):
            self._points = [p | {_LINE: line} for line, p in enumerate(self._points, start=1)]
        file = build_folder(definition.reference) / "reference.py"
        stage(file, definition.reference)
        names = ["run", *filter(None, [definition.custom_inputs_entrypoint])]
        self.module = members_of(file, names, f"the reference in {path}")

    def _point(self, workload: Workload) -> Point:
        """It has the scalars that every workload sets."""
        axes = self.definition.axes
        point: Point = {name: workload.axes[name] for name in axes if axes[name].type == "var"}
        for name, given in workload.inputs.items():
            if given.value is not None and name in self._scalars:
                point[name] = given.value
        return {case_name(name): value for name, value in point.items()}

    @cached_property
    def _scalars(self) -> set[str]:
        each = ({n for n, i in w.inputs.items() if i.type == "scalar"} for w in self._workloads)
        return set.intersection(*each)

    def cases(self) -> tuple[list[Point], list[Point]]:
        return self._points, self._points

    def pose(self, case: Case) -> Instance:
        """A case of the user's own takes the first workload's kinds of input, and its tolerance."""
        if _LINE in self._points[0]:
            place = int(case.values[_LINE]) - 1
            if not 0 <= place < len(self._points):
                raise UsageError(f"{_LINE} must be from 1 to {len(self._points)}.")
        else:
            place = self._points.index(case.values) if case.values in self._points else 0
        return _Instance(self, self._workloads[place], case)

    def in_file(self, path: Path, name: str | None) -> Impl:
        if path.suffix.lower() == ".py":
            return self.from_module(SolutionModule(path), name or "run")
        solution = definitions.read_solution(path)
        sources, fills = Sources(solution, path), solution.spec.destination_passing_style
        fn = Solution(lambda _, device: sources.function(device), repr(solution), sources.imports)
        return Impl(fn, outputs="filled" if fills else "returned")


ADAPTER = ExecBench
