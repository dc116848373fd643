"""The languages that compile only on a GPU, where the lab watches their launches."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch

from kernellab._binaries import launch_log
from kernellab._files.after_import import after_import
from kernellab._files.tracebacks import Origin, frames_of
from kernellab._libraries import Library
from kernellab._model.errors import UsageError

TORCH_COMPILE = "torch.compile"
_BY_PACKAGE = {
    "numba": "Numba",
    "numba_cuda": "Numba",
    "jax": "JAX",
    "jaxlib": "JAX",
    "pycuda": "PyCUDA",
}
_unknown_releases: dict[str, str] = {}


def language_of(error: BaseException) -> str | None:
    """The one that the failed call went through, or tried to import."""
    missing = error.name if isinstance(error, ModuleNotFoundError) else None
    places = [*frames_of(error), Origin(type(error).__module__), Origin(missing or "")]
    found = (name for at in places for package, name in _BY_PACKAGE.items() if at.is_in(package))
    return next(found, None)


def why_not_compiled(language: str) -> str:
    usual = f"It uses {language}, which the lab cannot compile without a GPU. Compile it on one."
    return _unknown_releases.get(language, usual)


def once_imported(
    library: Library, patches: Callable[[], AbstractContextManager[object]]
) -> AbstractContextManager[None]:
    """A release that lacks a name which `patches` needs becomes one of these languages.

    Importing it must still work: a file may do that and launch only kernels of another language.
    """

    @contextmanager
    def if_known() -> Iterator[None]:
        with ExitStack() as stack:
            try:
                stack.enter_context(patches())
            except UsageError as error:
                _BY_PACKAGE[library.module] = library.title
                _unknown_releases[library.title] = str(error)
            yield

    return after_import(library.module, if_known)


def noting_torch_compile() -> AbstractContextManager[object]:
    """Inside, what `torch.compile` returns runs eagerly, and says so in the current LaunchLog."""
    return mock.patch.object(torch, "compile", _compile)


def _note(*_: object) -> None:
    if into := launch_log.current():
        into.unseen.append(TORCH_COMPILE)


def _compile(model: Callable[..., Any] | None = None, **_: object) -> Callable[..., Any]:
    if model is None:
        return _compile
    if isinstance(model, torch.nn.Module):
        model.register_forward_pre_hook(_note)
        return model

    @functools.wraps(model)
    def compiled(*args: Any, **kwargs: Any) -> Any:
        _note()
        return model(*args, **kwargs)

    return compiled
