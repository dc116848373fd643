"""A GPU that is not there: its tensors have shapes, strides and addresses, but no values."""

import functools
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from kernellab._binaries import launch_log
from kernellab._binaries.launch_log import NeedsGpu
from kernellab._files.tracebacks import is_users_file, short_path
from kernellab._model.binary import Target

_CUDA = torch.device("cuda", 0)
_FIRST_ADDRESS, _STORAGE_SPACING = 1 << 60, 1 << 42  # Beyond all that a process can map.
_ATTRIBUTES: dict[object, object] = {
    torch.Tensor.is_cuda: True,
    torch.Tensor.is_meta: False,
    torch.Tensor.device: _CUDA,
}


def _storage(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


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
    """Whether a call that failed on hollow tensors passes on zeros."""

    def zeros(value: Any) -> Any:
        if _is_meta(value):
            return torch.zeros(value.shape, dtype=value.dtype, device="cpu")
        return value

    if not any(map(_is_meta, tree_leaves((args, kwargs)))):
        return False
    try:
        func(*tree_map(zeros, args), **tree_map(zeros, kwargs))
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
    """Stands for a stream, an event or a choice of device: with no work, nothing needs order."""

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


def _answers(target: Target) -> dict[str, Callable[..., object]]:
    major, minor = divmod(target.sm or 94, 10)
    properties = SimpleNamespace(
        name=target.name,
        gcnArchName=target.name,
        major=major,
        minor=minor,
        multi_processor_count=target.sms,
        warp_size=target.warp_size,
        max_threads_per_multi_processor=target.warps * target.warp_size,
        regs_per_multiprocessor=65_536,
        shared_memory_per_block=48 << 10,
        shared_memory_per_block_optin=target.shared_bytes,
        shared_memory_per_multiprocessor=target.shared_bytes + 1024,
    )
    return {
        **dict.fromkeys(("init", "synchronize", "set_device"), _nothing),
        **dict.fromkeys(("current_stream", "default_stream", "stream"), _Idle),
        "is_available": lambda: True,
        "is_current_stream_capturing": lambda: False,
        "is_bf16_supported": lambda *_, **__: major >= 8,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "current_blas_handle": _closed_library,
        "get_device_name": lambda *_, **__: target.name,
        "get_device_capability": lambda *_, **__: (major, minor),
        "get_device_properties": lambda *_, **__: properties,
    }


@contextmanager
def meta_tensors(*kinds: str) -> Iterator[None]:
    """Inside, what is put on a device of these kinds takes no memory, and needs no GPU."""
    with (
        mock.patch.object(torch.cuda, "_lazy_init", functools.partial(_nothing)),
        _MetaAsCuda(kinds),
    ):
        yield


@contextmanager
def fake_cuda(target: Target) -> Iterator[None]:
    """Inside, torch takes the target for the GPU, and its tensors are hollow."""
    with ExitStack() as stack:
        # torch keeps tables of its own functions and classes, so no two may be one object.
        for name, answer in _answers(target).items():
            stack.enter_context(mock.patch.object(torch.cuda, name, functools.partial(answer)))
        for name in ("Stream", "Event", "device", "device_of"):
            stack.enter_context(mock.patch.object(torch.cuda, name, type(name, (_Idle,), {})))
        # A mode is off within the function that it handles, so also in the whole backward pass.
        never = functools.partial(_nothing)
        stack.enter_context(mock.patch.object(torch.autograd, "has_torch_function", never))
        stack.enter_context(meta_tensors("cuda"))
        yield
