"""A GPU MODE task: `task.yml` and its `reference.py`. A submission has `custom_kernel`."""

import inspect
import sys
from contextlib import nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from kernellab._check.encodings import as_held, is_real
from kernellab._check.settings import TorchSettings
from kernellab._check.tensors import Tensors, same_bits
from kernellab._formats.lab_project.document import Node, read_document
from kernellab._formats.suites.instance import Instance, as_tolerance
from kernellab._formats.suites.kinds import Kind
from kernellab._formats.suites.sources import SolutionModule, members_of
from kernellab._formats.suites.suite import Suite, case_name
from kernellab._libraries.torch import tree_flatten, tree_unflatten
from kernellab._model.cases import Case, Point
from kernellab._model.errors import DeviceLimit, Unsupported, UsageError
from kernellab._model.formula import Value
from kernellab._model.options import Options
from kernellab._model.problem import Impl
from kernellab._runtimes.fake_cuda import cpu_as_cuda

_SEEDS = 100_000
"""Tasks compute with their seed, so it stays as small as their own."""

_PROTOCOL = ("generate_input", "ref_kernel")
_TOLERANCES = (2e-2, 1e-2, 1e-3, 1e-4)


class _Instance(Instance):
    takes_any_float = passes_output_last = True

    def __init__(self, module: ModuleType, values: dict[str, Any], device: torch.device) -> None:
        super().__init__(device)
        self._module, self._values = module, values
        self._takes_seed = "seed" in inspect.signature(module.generate_input).parameters
        self._nesting: Any = None

    def generate(self, seed: int, is_own: bool) -> dict[str, Any]:
        seeded = {"seed": seed % _SEEDS} if self._takes_seed else {}
        return {"data": self._module.generate_input(**self._values, **seeded)}

    def reference(self, *arguments: Any) -> Any:
        returned = self._module.ref_kernel(*arguments)
        self._nesting = self._nesting or tree_flatten(returned)[1]
        return returned

    def accepts(self, inputs: Tensors, got: list[torch.Tensor]) -> bool:
        """The check may write to its data, as the reference does."""
        [data] = self.arguments(self.writable(inputs))
        with TorchSettings().applied(), torch.no_grad(), self.emulating():
            answer = self._module.check_implementation(data, tree_unflatten(got, self._nesting))
        return not answer if isinstance(answer, str | None) else bool(tree_flatten(answer)[0][0])

    def is_another_answer(
        self, inputs: Tensors, got: list[torch.Tensor], want: list[torch.Tensor]
    ) -> bool:
        """A check that measures the distance from one answer accepts all that lies between.

        One that tests properties refuses the midpoint of two answers, as for an eigenvector's
        signs. Or it never asks the reference, and refuses the same errors in another order.
        """
        code, calls = getattr(self._module.ref_kernel, "__code__", None), []
        sys.setprofile(lambda frame, *_: calls.append(0) if frame.f_code is code else None)
        try:
            is_accepted = self.accepts(inputs, got)
        finally:
            sys.setprofile(None)
        if not is_accepted:
            return False
        if not self.accepts(inputs, list(map(_midpoint, got, want))):
            return True
        return not calls and not self.accepts(inputs, list(map(_reordered, got, want)))

    def tolerance(self) -> float:
        """It is inside the task's code, so the check is asked about results that are a bit off."""
        inputs = self.draw(0)
        right = self.wanted(inputs)
        for rtol in _TOLERANCES if any(is_real(t.dtype) or t.is_complex() for t in right) else ():
            off = [_scaled(tensor, 1 + 0.75 * rtol) for tensor in right]
            if all(map(same_bits, map(as_held, off), map(as_held, right))):
                break
            try:
                if self.accepts(inputs, off):
                    return as_tolerance(rtol)
            except Exception:  # Then the suite gives no verdict either.
                break
        return 0.0


def _midpoint(got: torch.Tensor, want: torch.Tensor) -> torch.Tensor:
    return got.float().lerp(want.float(), 0.5).to(got.dtype) if is_real(got.dtype) else got


def _reordered(got: torch.Tensor, want: torch.Tensor) -> torch.Tensor:
    errors = (got.double() - want.double()).reshape(-1)
    return (want.double() + errors.roll(len(errors) // 3 | 1).view(got.shape)).to(got.dtype)


def _scaled(tensor: torch.Tensor, factor: float) -> torch.Tensor:
    is_wide = tensor.is_complex() or (tensor.is_floating_point() and tensor.itemsize > 1)
    return tensor * factor if is_wide else tensor


class GpuMode(Suite):
    title = "GPU MODE"

    def __init__(self, kind: Kind, path: Path, options: Options) -> None:
        super().__init__(kind, path, options)
        document = read_document(path)
        entries = document.entries()
        files = _files(entries.get("files", document), path.parent)
        self._written: dict[str, tuple[str, dict[Value, Any]]] = {}
        self._tests, self._benchmarks = (
            [self._point(case) for case in entries[key].items()]
            if key in entries and entries[key].value
            else []
            for key in ("tests", "benchmarks")
        )
        if not self._tests and not self._benchmarks:
            document.fail("it has no cases. List them under `tests` or `benchmarks`.")
        # `task`, `utils` and `reference` are imported from wherever task.yml says they are.
        modules = {
            n.removesuffix(".py"): f.resolve() for n, f in files.items() if n.endswith(".py")
        }
        self.imports.files |= modules
        self._module: ModuleType | Unsupported
        try:
            if "multi_gpu" in entries and entries["multi_gpu"].switch():
                raise DeviceLimit("The task needs several GPUs, and the lab runs a case on one.")
            with cpu_as_cuda() if self.device.type == "cpu" else nullcontext():
                self._module = members_of(files["reference.py"], [])
            if lacking := [name for name in _PROTOCOL if not hasattr(self._module, name)]:
                raise Unsupported(
                    f"Its reference.py has no {' or '.join(lacking)}, so only the task's own "
                    "eval.py can run it."
                )
        except Unsupported as why:
            self._module = why
            return
        # A row may leave out what the generator has a default for.
        for key, parameter in inspect.signature(self._module.generate_input).parameters.items():
            if case_name(key) in self._written and parameter.default is not parameter.empty:
                value = self.defaults[case_name(key)] = self._remember(key, parameter.default)
                for point in (*self._tests, *self._benchmarks):
                    point.setdefault(case_name(key), value)

    def _point(self, case: Node) -> Point:
        point: Point = {}
        for key, node in case.entries().items():
            if key != "seed":
                if not isinstance(given := node.plain(), Value | list):
                    node.fail("expected a number, a word or a list here.")
                point[case_name(key)] = self._remember(key, given)
        return point

    def _remember(self, key: str, given: object) -> Value:
        """A list becomes one word, such as _64x128, so that `--case` can name it."""
        value = given if isinstance(given, Value) else str(given)
        value = "_" + "x".join(map(str, given)) if isinstance(given, list | tuple) else value
        as_written = self._written.setdefault(case_name(key), (key, {}))[1]
        as_written[value] = as_written[str(value)] = given
        return value

    def cases(self) -> tuple[list[Point], list[Point]]:
        return [*self._tests, *self._benchmarks], self._benchmarks or self._tests

    def pose(self, case: Case) -> Instance:
        if isinstance(self._module, Unsupported):
            raise self._module
        values = {}
        for name, value in case.values.items():
            key, as_written = self._written[name]
            values[key] = as_written.get(value, value)
        return _Instance(self._module, values, self.device)

    def in_file(self, path: Path, name: str | None) -> Impl:
        if path.suffix.lower() != ".py":
            raise UsageError(f"{path} is no submission. Name a .py file with `custom_kernel`.")
        return self.from_module(SolutionModule(path, task=self.imports), name or "custom_kernel")


def _files(listed: Node, folder: Path) -> dict[str, Path]:
    files = {}
    for item in listed.items() if isinstance(listed.value, list) else ():
        entry = item.entries()
        if not {"name", "source"} <= set(entry):
            item.fail("expected a `name` and a `source`.")
        name, source = entry["name"].text(), entry["source"].text()
        if source != "@SUBMISSION@" and name != "eval.py":
            files[name] = folder / source
            if not files[name].is_file():
                entry["source"].fail(f"there is no file {files[name]}. Fetch the whole task.")
    if "reference.py" not in files:
        listed.fail("no file is named reference.py. List it under `files`.")
    return files


ADAPTER = GpuMode
