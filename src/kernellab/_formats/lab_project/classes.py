"""A folder of back-end classes as a Problem."""

import copy
import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from kernellab._formats.lab_project.config import ProjectConfig
from kernellab._formats.lab_project.packages import import_kernel
from kernellab._formats.lab_project.shapes import AXIS, Protocol, as_list, protocol_of
from kernellab._frontends.triton.pretence import cpu_as_cuda
from kernellab._model import recording
from kernellab._model.binary import Binary
from kernellab._model.errors import Unsupported, UsageError
from kernellab._model.places import describe_error
from kernellab._model.problem import Impl, Problem
from kernellab._model.recording import CompileError, Recording
from kernellab._toolchains import cuobjdump

_DEFAULT_SIZES = [256, 1024]
_ELF = b"\x7fELF"


def problem_of(config: ProjectConfig, kernel: str) -> Problem:
    where = f"kernels/{kernel}/__init__.py"
    try:
        classes = getattr(import_kernel(config.root, kernel), "BACKENDS", None)
    except (Exception, SystemExit) as error:
        raise UsageError(f"Cannot import {where}. {describe_error(error)}") from None
    if not isinstance(classes, Mapping) or not classes or not all(map(callable, classes.values())):
        raise UsageError(f"{where} must map names to classes: BACKENDS = {{'triton': MyKernel}}.")
    classes = {str(name).lower(): class_ for name, class_ in classes.items()}
    create, reference, protocol = _model(classes, config, where)

    def inputs(size: int, dtype: torch.dtype, device: torch.device) -> list[torch.Tensor]:
        with cpu_as_cuda() if device.type == "cpu" else nullcontext():
            made = create(size, dtype=dtype) if protocol.dtype else create(size)
        return [value for value in as_list(made)[: protocol.inputs] if torch.is_tensor(value)]

    return Problem(
        lambda *tensors: reference(*protocol.with_constants(tensors, protocol.inputs)),
        protocol.signature,
        name=kernel,
        inputs=inputs,
        cases={AXIS: _DEFAULT_SIZES, **({"dtype": protocol.dtype} if protocol.dtype else {})},
        impls={
            name: Impl(
                _BackEnd(class_, config, protocol),
                outputs="filled" if protocol.fills else "returned",
            )
            for name, class_ in classes.items()
        },
    )


def _made(class_: Any, config: ProjectConfig, mode: str) -> Any:
    settings = copy.deepcopy(config.raw)
    hardware = settings.setdefault("hardware", {})
    hardware["hardware_mode"] = mode
    if into := recording.current():
        hardware["target_sm"] = into.target.sm
    return class_(settings) if inspect.signature(class_).parameters else class_()


def _model(
    classes: dict[str, Any], config: ProjectConfig, where: str
) -> tuple[Callable[..., Any], Callable[..., Any], Protocol]:
    """All contestants get the same inputs: those of the first class that makes torch tensors."""
    complaints = []
    for name, class_ in classes.items():
        try:
            is_static = isinstance(inspect.getattr_static(class_, "create_inputs"), staticmethod)
            is_static &= isinstance(inspect.getattr_static(class_, "reference"), staticmethod)
            owner = class_ if is_static else _made(class_, config, "native")
            create, reference = owner.create_inputs, owner.reference
            return create, reference, protocol_of(create, reference)
        except (UsageError, Unsupported) as error:
            complaints.append(f"{name}: {error}")
        except Exception as error:
            complaints.append(f"{name}: {describe_error(error)}")
    raise UsageError(
        f"{where}: no class has a `create_inputs(size)` and a `reference` that the lab can follow. "
        "Mend one, or describe the problem and name it under `problem:`.\n" + "\n".join(complaints)
    )


class _BackEnd:
    """Makes its instance at the first call, so that a fault in doing so is its own."""

    def __init__(self, class_: Any, config: ProjectConfig, protocol: Protocol) -> None:
        self._class, self._config, self._protocol = class_, config, protocol

    @functools.cached_property
    def _instance(self) -> Any:
        # Also while compiling: the launches that are wanted are those of a real run.
        return _made(self._class, self._config, "native")

    @functools.cached_property
    def _cupy(self) -> Any:
        """CuPy, if the class works on its arrays."""
        cupy, module = sys.modules.get("cupy"), sys.modules.get(self._class.__module__)
        if not cupy or not module or not any(value is cupy for value in vars(module).values()):
            return None
        made = as_list(self._instance.create_inputs(_DEFAULT_SIZES[0]))
        return cupy if isinstance(made[0], cupy.ndarray) else None

    def __call__(self, *tensors: torch.Tensor) -> Any:
        instance = self._instance
        if cupy := self._cupy:
            returned = instance(*self._protocol.with_constants([*map(cupy.asarray, tensors)]))
            return None if self._protocol.fills else [*map(from_dlpack, as_list(returned))]
        returned = instance(*self._protocol.with_constants(tensors))
        if (into := recording.current()) and hasattr(instance, "compile"):
            self._compile(into)
        return returned

    def _compile(self, into: Recording) -> None:
        """What the class compiles by itself counts only where its call launched nothing."""
        with recording.recording(into.target, into.variables) as own:
            report = _made(self._class, self._config, "compile_only").compile()
        report = report if isinstance(report, Mapping) else {}
        if str(report.get("status")).lower() in ("error", "failed"):
            raise CompileError(f"{self._class.__name__}.compile() says: {str(dict(report))[:1000]}")
        if not into.binaries:
            into.binaries += own.binaries or _artifacts(report.get("artifacts"), into)


def _artifacts(artifacts: object, into: Recording) -> list[Binary]:
    """The kernels of the cubins among them, whether those are bytes or paths."""
    binaries = []
    for artifact in artifacts.values() if isinstance(artifacts, Mapping) else ():
        is_path = isinstance(artifact, str | Path) and str(artifact).endswith(".cubin")
        cubin = Path(artifact).read_bytes() if is_path else artifact
        if isinstance(cubin, bytes) and cubin.startswith(_ELF):
            for name in cuobjdump.usages(cubin):
                bare = Binary(
                    name=name, language="library", target=into.target.name, stages={"cubin": cubin}
                )
                binary = cuobjdump.completed(bare, into.target)
                if f"code for sm_{into.target.sm}" in binary.text("sass"):
                    binaries.append(binary)
    return binaries
