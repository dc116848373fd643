"""Calls an Exo proc, or records its code while only compiling."""

import ctypes
import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from kernellab._binaries import launch_log
from kernellab._binaries.launch_log import NeedsGpu
from kernellab._files.tracebacks import short_path
from kernellab._files.writing import cache_folder
from kernellab._frontends.exo import arguments
from kernellab._frontends.exo.binaries import binaries_of
from kernellab._frontends.exo.building import Library, build
from kernellab._frontends.exo.procs import Parameter, Proc
from kernellab._launch.kernel import Kernel
from kernellab._model.errors import Unsupported, UsageError, suggest
from kernellab._toolchains.cache import digest
from kernellab._toolchains.nvcc import LAST_ERROR

Caller = Callable[[Sequence[Any]], None]

_SCALARS: dict[str | None, Any] = {
    "f32": ctypes.c_float,
    "f64": ctypes.c_double,
    "i32": ctypes.c_int32,
}
_MOST_REMEMBERED = 4096
_callers: dict[object, Caller] = {}


def launch(kernel: Kernel, values: Mapping[str, Any]) -> None:
    remembered((kernel, *values), list(values.values()), lambda: _for_kernel(kernel, values))


def remembered(key: object, values: Sequence[Any], prepare: Callable[[], Caller]) -> None:
    """Calls with the values, and prepares only once for each form that they take.

    On the CPU, all that is done here counts as the proc's time.
    """
    if launch_log.current():
        prepare()(values)
        return
    key = (key, *_forms(values))
    if key not in _callers:
        if len(_callers) > _MOST_REMEMBERED:
            _callers.clear()
        _callers[key] = prepare()
    _callers[key](values)


def _forms(values: Iterable[Any]) -> list[object]:
    return [
        (v.shape, v.stride(), v.dtype, v.device) if isinstance(v, torch.Tensor) else repr(v)
        for v in values
    ]


def _for_kernel(kernel: Kernel, values: Mapping[str, Any]) -> Caller:
    # One tensor may be passed twice now, and two in a later call. Aliases tell the places apart.
    values = {n: v.detach() if isinstance(v, torch.Tensor) else v for n, v in values.items()}
    if kernel._grid or kernel._block:
        raise UsageError("An Exo proc launches its own kernels. Leave out the grid and the block.")
    library, shown = _built(kernel.path, kernel._modified_ns), short_path(str(kernel.path))
    name = kernel.name or (next(iter(library.procs)) if len(library.procs) == 1 else "")
    if name not in library.procs:
        hint = suggest(name, library.procs)
        raise UsageError(f"Name a proc of {shown}, as in {shown}:NAME. {hint}")
    proc, given = library.procs[name], kernel._arguments(values)
    try:
        chosen = arguments.inferred(proc, values) if given is None else [v for _, v in given]
        return caller(library, proc, chosen, list(values.values()))
    except UsageError as error:
        raise UsageError(
            f"{shown} has {proc}, but {error} "
            'Say what it is passed, such as: --args "m, n, k, a, b, output".'
        ) from None


def caller(library: Library, proc: Proc, given: Sequence[Any], values: Sequence[Any]) -> Caller:
    """The tensors of `given` are among `values`. The caller takes other values of that form."""
    arguments.require_fit(proc, given)
    if into := launch_log.current():
        for binary in binaries_of(library, proc, into.target):
            into.add(binary)
        return lambda values: None
    devices = {value.device for value in given if isinstance(value, torch.Tensor)}
    if len(devices) > 1:
        raise UsageError("its tensors are on several devices.")
    device, is_on_gpu = next(iter(devices), torch.device("cpu")), library.is_on_gpu(proc)
    if is_on_gpu:
        _require_gpu(library, device)
    elif device.type != "cpu":
        raise Unsupported("It is code for the CPU. --device cpu runs it.")
    sizes = {p.name: v for p, v in zip(proc.parameters, given, strict=True) if not p.is_data}
    makers = [_maker(p, v, sizes, values) for p, v in zip(proc.parameters, given, strict=True)]
    function = _function(library, proc.name)

    def call(values: Sequence[Any]) -> None:
        function(None, *[make(values) for make in makers])

    return _on_gpu(call, library, proc, device) if is_on_gpu else call


def _on_gpu(call: Caller, library: Library, proc: Proc, device: torch.device) -> Caller:
    last_error = _function(library, LAST_ERROR, ctypes.c_char_p)
    default = torch.cuda.default_stream(device)

    def call_on_gpu(values: Sequence[Any]) -> None:
        with torch.cuda.device(device):
            # It launches on the default stream, which does not wait for torch's others.
            stream = torch.cuda.current_stream()
            if is_other := stream.cuda_stream != default.cuda_stream:
                default.wait_stream(stream)
            call(values)
            if error := last_error():
                raise RuntimeError(f"CUDA error: {error.decode()}, as {proc.name} launched.")
            if is_other:
                stream.wait_stream(default)

    return call_on_gpu


@functools.cache
def _built(source: Path, version: int) -> Library:
    return build(source, cache_folder() / "exo" / digest(str(source)))


def _require_gpu(library: Library, device: torch.device) -> None:
    if device.type != "cuda" or torch.version.hip:
        raise NeedsGpu
    major, minor = torch.cuda.get_device_capability(device)
    if library.architecture and not library.architecture.runs_on(10 * major + minor):
        raise Unsupported(f"It requires {library.architecture.requires}.")
    # Hopper's code calls the driver, which the machine that linked it need not have had.
    ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)


def _function(library: Library, name: str, returns: Any = None) -> Callable[..., Any]:
    try:
        function = ctypes.CDLL(str(library.path))[name]
    except OSError as error:
        raise Unsupported(
            f"Its library does not load here: {error}. Remove {library.folder} to build it again."
        ) from None
    function.restype = returns
    return function


@functools.cache
def _window(rank: int) -> type[ctypes.Structure]:
    fields = [("data", ctypes.c_void_p), ("strides", ctypes.c_int64 * rank)]
    return type("Window", (ctypes.Structure,), {"_fields_": fields})


def _maker(
    parameter: Parameter, value: Any, sizes: Mapping[str, Any], values: Sequence[Any]
) -> Callable[[Sequence[Any]], Any]:
    """What makes the parameter's C value out of a call's values."""
    if not parameter.is_data:
        number = ctypes.c_bool(value) if parameter.kind == "bool" else ctypes.c_int64(value)
        return lambda values: number
    if not isinstance(value, torch.Tensor):  # Exo passes its scalars by reference.
        return lambda values: ctypes.byref(_SCALARS[parameter.dtype](value))
    place = next(place for place, other in enumerate(values) if other is value)
    if parameter.kind == "tensor":
        return lambda values: ctypes.c_void_p(values[place].data_ptr())
    shape = arguments.declared_shape(parameter, sizes) or arguments.stored_shapes(value)[0]
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    window = _window(len(shape))
    return lambda values: window(values[place].data_ptr(), strides)
