"""A folder of backend classes as a Problem."""

import copy
import dataclasses
import functools
import inspect
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from kernellab._binaries import launch_log
from kernellab._binaries.launch_log import CompileError, LaunchLog, NeedsGpu
from kernellab._check.settings import TorchSettings
from kernellab._files.tracebacks import describe_error
from kernellab._formats.lab_project.config import ProjectConfig
from kernellab._formats.lab_project.packages import MissingCuPy, explained, import_kernel
from kernellab._formats.lab_project.shapes import Protocol, as_list, protocol_of
from kernellab._model.binary import Binary
from kernellab._model.dtypes import TF32
from kernellab._model.errors import Unsupported, UsageError
from kernellab._model.problem import Impl, Problem, own_cases
from kernellab._model.signature import parse_signature
from kernellab._model.task import Task
from kernellab._runtimes.fake_cuda import cpu_as_cuda, meta_tensors
from kernellab._toolchains import cuobjdump

_DEFAULT_SIZES = [256, 1024]
_ELF = b"\x7fELF"


def problem_of(config: ProjectConfig, kernel: str) -> Problem:
    """Where a class switches TF32 on in torch, the project's f32 products mean TF32."""
    where = f"kernels/{kernel}/__init__.py"
    try:
        registry: Any = getattr(import_kernel(config.root, kernel), "BACKENDS", None)
    except (Exception, SystemExit) as error:
        raise UsageError(f"Cannot import {where}. {describe_error(error)}") from None
    # It may import each class only when that is asked for.
    keys = list(registry.keys()) if hasattr(registry, "keys") else []
    if not keys or (isinstance(registry, dict) and not all(map(callable, registry.values()))):
        raise UsageError(f"{where} must map names to classes: BACKENDS = {{'triton': MyKernel}}.")
    classes = {str(key).lower(): functools.partial(_looked_up, registry, key) for key in keys}
    create, reference, protocol = _model(classes, config, where)

    def made(sizes: list[int], dtype: torch.dtype | None, device: torch.device) -> list[Any]:
        with cpu_as_cuda() if device.type == "cpu" else nullcontext():
            values = create(*sizes, dtype=dtype) if dtype and protocol.dtype else create(*sizes)
        return [value for value in as_list(values)[: protocol.inputs] if torch.is_tensor(value)]

    # On inputs that are all ones, a + a passes for a + b. The lab draws those itself.
    sample = made([_DEFAULT_SIZES[0]] * len(protocol.axes), None, torch.device("cpu"))
    names = [parameter.name for parameter in parse_signature(protocol.signature).inputs]
    varied = [at for at, tensor in enumerate(sample) if not _is_filled(tensor)]

    def inputs(case: dict[str, int], dtype: torch.dtype, device: torch.device) -> dict[str, Any]:
        tensors = made([case[axis] for axis in protocol.axes], dtype, device)
        return {names[at]: tensors[at] for at in varied}

    typed = {"dtype": protocol.dtype} if protocol.dtype else {}
    problem = Problem(
        lambda *tensors: reference(*protocol.with_constants(tensors, protocol.inputs)),
        protocol.signature,
        name=kernel,
        inputs=inputs if varied else None,
        cases={"=".join(protocol.axes): _DEFAULT_SIZES, **typed},
        impls={
            name: Impl(
                _BackEnd(find, config, protocol), outputs="filled" if protocol.fills else "returned"
            )
            for name, find in classes.items()
        },
    )
    is_product = Task.of(problem, own_cases(problem)[0]).possible_contracted_length > 1
    if is_product and any(_switches_tf32_on(find, config) for find in classes.values()):
        return dataclasses.replace(problem, precision=TF32)
    return problem


def _looked_up(registry: Any, key: object) -> Any:
    try:
        return registry[key]
    except ImportError as error:
        raise explained(error) from None


def _is_filled(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and tensor.numel() > 1 and len(tensor.float().unique()) == 1


def _switches_tf32_on(find: Callable[[], Any], config: ProjectConfig) -> bool:
    with TorchSettings().applied(), suppress(Exception):  # Its first call will show the error.
        _made(find(), config)
        return TorchSettings.current().matmul != "highest"
    return False


def _made(class_: Any, config: ProjectConfig, outputs: str | None = None) -> Any:
    """Native also while compiling: the launches that are wanted are those of a real run."""
    settings: dict[str, Any] = copy.deepcopy(config.raw)
    settings["output_dir"] = outputs or str(config.outputs)
    hardware = settings.setdefault("hardware", {})
    hardware["hardware_mode"] = "native"
    if into := launch_log.current():
        hardware["target_sm"] = into.target.sm
    return class_(settings) if inspect.signature(class_).parameters else class_()


def _model(
    classes: dict[str, Any], config: ProjectConfig, where: str
) -> tuple[Callable[..., Any], Callable[..., Any], Protocol]:
    """All get the same inputs: those of the first class that makes torch tensors."""
    complaints = []
    for name, find in classes.items():
        try:
            class_ = find()
            is_static = isinstance(inspect.getattr_static(class_, "create_inputs"), staticmethod)
            is_static &= isinstance(inspect.getattr_static(class_, "reference"), staticmethod)
            owner = class_ if is_static else _made(class_, config)
            create, reference = owner.create_inputs, owner.reference
            return create, reference, protocol_of(create, reference)
        except (UsageError, Unsupported) as error:
            complaints.append(f"{name}: {error}")
        except Exception as error:
            complaints.append(f"{name}: {describe_error(error)}")
    raise UsageError(
        f"{where}: no class has a `create_inputs(size)` and a `reference` that the lab can follow. "
        "Fix one, or describe the problem and name it under `problem:`.\n" + "\n".join(complaints)
    )


class _BackEnd:
    """Makes its instance at the first call, so that a fault in doing so is its own."""

    def __init__(self, find: Callable[[], Any], config: ProjectConfig, protocol: Protocol) -> None:
        self._find, self._config, self._protocol = find, config, protocol
        self._folder: str | None = None
        self._compiled: list[Binary] | None = None

    @functools.cached_property
    def _instance(self) -> Any:
        """There is only one, since classes keep some of their state in the class."""
        return _made(self._find(), self._config, self._folder)

    @functools.cached_property
    def _cupy(self) -> Any:
        """CuPy, if the class works on its arrays. It may import it as late as in a method."""
        sizes = [_DEFAULT_SIZES[0]] * len(self._protocol.axes)
        into, create = launch_log.current(), getattr(self._instance, "create_inputs", None)
        with launch_log.recording(into.target) if into else nullcontext(), meta_tensors("cuda"):
            first = as_list(create(*sizes))[0] if create else None
        cupy = sys.modules.get("cupy")
        return cupy if cupy and isinstance(first, cupy.ndarray) else None

    def __call__(self, *tensors: torch.Tensor) -> Any:
        into = launch_log.current()
        try:
            if into and tensors[0].untyped_storage().device.type == "meta":
                return self._compile(tensors, into)
            return self._call(tensors)
        except (MissingCuPy, ImportError) as error:
            why = explained(error) if isinstance(error, ImportError) else error
            if isinstance(why, MissingCuPy) and not tensors[0].is_cuda:
                raise NeedsGpu from None  # Compiling needs no CuPy.
            raise why from None

    def _call(self, tensors: Sequence[torch.Tensor]) -> Any:
        if cupy := self._cupy:
            returned = self._instance(*self._protocol.with_constants([*map(cupy.asarray, tensors)]))
            return None if self._protocol.fills else [*map(from_dlpack, as_list(returned))]
        return self._instance(*self._protocol.with_constants(tensors))

    def _compile(self, tensors: Sequence[torch.Tensor], into: LaunchLog) -> Any:
        """What the class compiles by itself counts only where its call launched nothing."""
        # Builds run side by side, and would remove one another's files from one folder.
        self._folder = self._folder or tempfile.mkdtemp(prefix="kernellab-")
        try:
            returned = self._call(tensors)
            if self._compiled is None and hasattr(self._instance, "compile"):
                self._compiled = self._own_binaries(into)
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)
        into.binaries += [] if into.binaries else self._compiled or []
        return returned

    def _own_binaries(self, into: LaunchLog) -> list[Binary]:
        with launch_log.recording(into.target, into.variables) as own, redirect_stdout(None):
            report = self._instance.compile()
        report = report if isinstance(report, Mapping) else {}
        if str(report.get("status")).lower() in ("error", "failed"):
            name = type(self._instance).__name__
            raise CompileError(f"{name}.compile() says: {str(dict(report))[:1000]}")
        return own.binaries or _artifacts(report.get("artifacts"), into)


def _artifacts(artifacts: object, into: LaunchLog) -> list[Binary]:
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
