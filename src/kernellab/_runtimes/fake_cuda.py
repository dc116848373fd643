"""A fake `torch.cuda`. Its tensors are on the CPU, or on the meta device, which has no values."""

import re
import traceback
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

from kernellab._binaries import launch_log
from kernellab._binaries.launch_log import NeedsGpu
from kernellab._files.tracebacks import callers_package, is_users_file, short_path
from kernellab._libraries import torch as internals
from kernellab._model.binary import Target
from kernellab._model.gpu_properties import INTERPRETERS_GPU, gpu_queries

_CUDA = torch.device("cuda", 0)
_FIRST_ADDRESS, _STORAGE_SPACING = 1 << 60, 1 << 42  # Beyond all that a process can map.
_ATTRIBUTES: dict[object, object] = {
    torch.Tensor.is_cuda: True,
    torch.Tensor.is_meta: False,
    torch.Tensor.device: _CUDA,
}


def _on_cpu(value: object) -> object:
    is_cuda = isinstance(value, str | torch.device) and str(value).startswith("cuda")
    return "cpu" if is_cuda else value


class _CpuAsCuda(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "__self__", None) is torch.Tensor.is_cuda:
            return True
        if func is torch.Tensor.cuda:
            return args[0]
        if func is torch.Tensor.to:
            args = tuple(map(_on_cpu, args))
        return func(*args, **{name: _on_cpu(value) for name, value in (kwargs or {}).items()})


def _storage(tensor: torch.Tensor) -> int:
    return int(internals.storage_identity.of(tensor.untyped_storage()))


def _is_meta(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_meta


class _MetaAsCuda(TorchFunctionMode):
    """torch's own fake CUDA tensors cannot be sliced or copied in a build without CUDA."""

    def __init__(self, kinds: tuple[str, ...]) -> None:
        super().__init__()
        self._kinds = kinds
        self._addresses: dict[int, int] = {}

    def _as_meta(self, device: object) -> object:
        is_named = isinstance(device, str | torch.device) and str(device).startswith(self._kinds)
        return "meta" if is_named or type(device) is int else device

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if args and _is_meta(args[0]):
            if func.__name__ == "__get__" and func.__self__ in _ATTRIBUTES:
                return _ATTRIBUTES[func.__self__]
            if func is torch.Tensor.get_device:
                return 0
            if func is torch.Tensor.data_ptr:
                return self._address(args[0])
        if func in (torch.Tensor.cuda, torch.Tensor.cpu) and func.__name__ in self._kinds:
            return args[0].to("meta")
        if func is torch.Tensor.to:
            args = (args[0], *map(self._as_meta, args[1:2]), *args[2:])
        if "device" in kwargs:
            kwargs["device"] = self._as_meta(kwargs["device"])
        try:
            result = func(*args, **kwargs)
        except (RuntimeError, TypeError):
            if _works_with_values(func, args, kwargs):
                raise NeedsGpu(_needs_values(func.__name__)) from None
            raise
        if (into := launch_log.current()) and _computes(func.__name__, args, kwargs, result):
            into.unseen.append(func.__name__.strip("_"))
        return result

    def _address(self, tensor: torch.Tensor) -> int:
        fresh = _FIRST_ADDRESS + len(self._addresses) * _STORAGE_SPACING
        start = self._addresses.setdefault(_storage(tensor), fresh)
        return start + int(tensor.storage_offset()) * tensor.itemsize


def _computes(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> bool:
    """Whether a GPU would have launched something: it is no allocation and no view."""
    result = result[0] if isinstance(result, tuple) and result else result
    if not _is_meta(result) or "empty" in name or name in ("__get__", "requires_grad_"):
        return False
    in_place = kwargs.get("out") is not None or re.fullmatch(r"\w*[a-z]_|__i[a-z]+__", name)
    given = {_storage(value) for value in args if _is_meta(value)}
    return bool(in_place) or _storage(result) not in given


def _works_with_values(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a call that failed on meta tensors passes on zeros."""

    def zeros(value: Any) -> Any:
        if _is_meta(value):
            return torch.zeros(value.shape, dtype=value.dtype, device="cpu")
        return value

    if not any(map(_is_meta, internals.tree_leaves((args, kwargs)))):
        return False
    try:
        func(*internals.tree_map(zeros, args), **internals.tree_map(zeros, kwargs))
    except Exception:
        return False
    return True


def _needs_values(name: str) -> str:
    frames = [frame for frame in traceback.extract_stack() if is_users_file(frame.filename)]
    places = [f"\nat {short_path(f.filename)}:{f.lineno}: {f.line}" for f in frames if f.line]
    return (
        f"Its host function needs real values ({name.strip('_')}), and compiling makes none. "
        f"Pass that value as a scalar, or compile on the GPU.{''.join(places[-1:])}"
    )


class _Idle:
    """A fake stream, event or choice of device: with no work, nothing needs order."""

    cuda_stream, device, device_index = 0, _CUDA, 0

    def __init__(self, *_: object, **__: object) -> None:
        self.synchronize = self.wait_stream = self.wait_event = self.record = self.wait = _nothing
        self.record_event = _Idle

    def __enter__(self) -> "_Idle":
        return self

    def __exit__(self, *_: object) -> None:
        return None


def _nothing(*_: object, **__: object) -> None:
    return None


def _closed_library(*_: object) -> None:
    raise NeedsGpu("It calls cuBLAS, which chooses its code only on a GPU. Compile it there.")


def _members(target: Target) -> dict[str, object]:
    """What is faked of `torch.cuda` with either storage."""
    # torch keeps tables of its own functions and classes, so no two may be one object.
    return {
        **gpu_queries(target),
        **{name: partial(_nothing) for name in ("init", "set_device", "synchronize")},
        **{name: partial(_Idle) for name in ("current_stream", "default_stream", "stream")},
        **{name: type(name, (_Idle,), {}) for name in ("Stream", "Event", "device", "device_of")},
        "current_device": lambda: 0,
        "is_current_stream_capturing": lambda: False,
        "is_bf16_supported": lambda *_, **__: not 0 < target.sm < 80,
    }


@contextmanager
def _faking(mode: TorchFunctionMode, members: Mapping[str, object]) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(internals.cuda_lazy_init.patched(lambda: None))
        for name, member in members.items():
            stack.enter_context(mock.patch.object(torch.cuda, name, member))
        # A mode is off within the function that it handles, so also in the whole backward pass.
        stack.enter_context(internals.autograd_has_torch_function.patched(partial(_nothing)))
        stack.enter_context(mode)
        yield


def cpu_as_cuda() -> AbstractContextManager[None]:
    """Inside, a host function that insists on CUDA can reach Triton's interpreter."""
    really = torch.cuda.is_available

    def is_available() -> bool:
        """torch itself would go on to use the GPU."""
        return really() if callers_package() in ("torch", "kernellab") else True

    return _faking(_CpuAsCuda(), {**_members(INTERPRETERS_GPU), "is_available": is_available})


def meta_tensors(*kinds: str) -> AbstractContextManager[None]:
    """Inside, what is put on a device of these kinds takes no memory, and needs no GPU."""
    return _faking(_MetaAsCuda(kinds), {})


def fake_cuda(target: Target) -> AbstractContextManager[None]:
    """Inside, torch takes the target for the GPU, and its tensors are meta tensors."""
    members = {
        **_members(target),
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_blas_handle": _closed_library,
    }
    return _faking(_MetaAsCuda(("cuda",)), members)
