"""A kernel in a source or binary file, as a callable."""

import importlib
import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernellab._binaries.bindings import Bindings, read_bindings
from kernellab._files.writing import StrPath
from kernellab._frontends.exo.architectures import is_source
from kernellab._launch.formulas import (
    Constants,
    Formulas,
    Term,
    extent_of,
    read_constants,
    terms_of,
)
from kernellab._model.binary import Launch
from kernellab._model.errors import Place, UsageError, suggest

LAUNCHERS = {
    ".cu": "kernellab._launch.cuda",
    ".mlir": "kernellab._launch.mlir",
    ".spv": "kernellab._launch.spv",
    ".py": "kernellab._launch.exo",
}
"""Each module has `launch(kernel, values)`, where `values` are those of `Kernel.__call__`."""


class Kernel:
    """Makes a callable of a kernel in a file. As an implementation, it fills its outputs.

    Each of `grid`, `block`, `shared_bytes` and `args` is made of formulas over the case, such as
    "cdiv(n, 256)". They may also use `a.size(0)`, `a.stride(0)` and `a.numel()`.

    Args:
        path: The file: in the current folder, or else beside the Python file that names it.
        name: The kernel, such as "add" or "add<float>". It may be left out if there is only one.
        grid: The blocks along one to three axes.
        block: The threads of a block along one to three axes.
        shared_bytes: Dynamic shared memory.
        args: What the parameters get, such as "a, b, out, n, a.stride(0)". Left out, pointers get
            the inputs and then the outputs, and numbers get the case's values of their names.
        bindings: On Vulkan, each argument's (set, binding): a map, a list, "a=0:1 b=2:0",
            "spread", or a function of the arguments' names and the device's limits.
        constants: A .spv file's specialisation constants, by name or id: a map to formulas.
        launch_pdl: On Hopper and later GPUs, it may start before the stream's last kernel has
            ended. It must run `griddepcontrol.wait` before it reads or writes global memory.
    """

    def __init__(
        self,
        path: StrPath,
        name: str | None = None,
        *,
        grid: Formulas | None = None,
        block: Formulas | None = None,
        shared_bytes: str | int = 0,
        args: Formulas | None = None,
        bindings: Bindings | None = None,
        constants: Constants | None = None,
        launch_pdl: bool = False,
    ) -> None:
        self.path, self.name = _located(Path(path).expanduser()), name
        self._modified_ns = self.path.stat().st_mtime_ns
        self.__name__ = name or self.path.name
        self._grid, self._block = _extent_terms(grid, "grid"), _extent_terms(block, "block")
        self._shared_bytes = Term(shared_bytes)
        self._args = None if args is None else terms_of(args)
        self._bindings = None if bindings is None else read_bindings(bindings)
        self._constants = read_constants(constants)
        if (bindings is not None or constants) and self.path.suffix.lower() == ".cu":
            raise UsageError(f"bindings and constants are for Vulkan. Leave them out for {path}.")
        self._launch_pdl = launch_pdl
        if launch_pdl and (self.path.suffix.lower() != ".cu" or not self._grid):
            raise UsageError("launch_pdl is for a kernel of a .cu file, with a grid and a block.")

    def __repr__(self) -> str:
        settings = f"grid={self._grid}, block={self._block}, shared_bytes={self._shared_bytes}"
        settings += f", constants={self._constants}" if self._constants else ""
        settings += ", launch_pdl=True" if self._launch_pdl else ""
        return f"Kernel({self.path.name!r}, {self.name!r}, {settings}, args={self._args})"

    def __call__(self, /, *unnamed: Any, **named: Any) -> None:
        """Launches it on tensors and numbers. The formulas see those that have names.

        The lab passes by name the inputs, the outputs, the axes and tuned values, in that order.
        """
        values = {f"arg{index}": value for index, value in enumerate(unnamed)} | named
        importlib.import_module(LAUNCHERS[self.path.suffix.lower()]).launch(self, values)

    def _launch(self, values: Mapping[str, Any]) -> Launch:
        """An extent that was left out is (1, 1, 1); `_grid` and `_block` are then empty."""
        return Launch(
            extent_of(self._grid, values, "grid"),
            extent_of(self._block, values, "block"),
            self._shared_bytes.count(values, "shared_bytes"),
        )

    def _arguments(self, values: Mapping[str, Any]) -> list[tuple[str, Any]] | None:
        """The text and the value of each of `args`, or None if they were left out."""
        return None if self._args is None else [(term.text, term(values)) for term in self._args]


def is_kernel_file(text: str) -> bool:
    """Of Python files, only Exo's sources are kernels: exocc_*.py."""
    suffix = Path(text).suffix.lower()
    return is_source(Path(text).name) if suffix == ".py" else suffix in LAUNCHERS


def _located(path: Path) -> Path:
    if not is_kernel_file(path.name):
        kinds = [suffix.replace(".py", "exocc_*.py") for suffix in LAUNCHERS]
        raise UsageError(f"{path} is no kernel file. {suggest(path.suffix, kinds)}")
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename == __file__:
        frame = frame.f_back
    beside = [Path(frame.f_code.co_filename).parent / path] if frame else []
    for candidate in (path, *beside):
        if candidate.is_file():
            return candidate.resolve()
    others = sorted(other.name for other in path.parent.glob(f"*{path.suffix}"))
    hint = suggest(path.name, others) if others else f"The current folder is {Path.cwd()}."
    raise UsageError(f"There is no file {path}. {hint}", cause="not-found", place=Place(str(path)))


def _extent_terms(given: Formulas | None, role: str) -> tuple[Term, ...]:
    terms = () if given is None else terms_of(given)
    if given is not None and not 1 <= len(terms) <= 3:
        raise UsageError(f'{role} takes one to three formulas, such as "cdiv(n, 256)".')
    return terms
