"""cuTile's kernels hold loaded binaries, so they travel as their source function."""

import dataclasses
import sys
from collections.abc import Callable
from typing import Any


def tile_function(obj: object) -> Any:
    """The Python function under `@ct.kernel`, or None if `obj` is no kernel."""
    kernel = getattr(sys.modules.get("cuda.tile"), "kernel", None)
    return obj._pyfunc if kernel and isinstance(obj, kernel) else None


def tile_hints(kernel: Any) -> dict[str, Any]:
    options = kernel._compiler_options
    return {field.name: getattr(options, field.name) for field in dataclasses.fields(options)}


def reduce_tile_kernel(obj: Any) -> tuple[Callable[..., Any], tuple[Any, ...]] | None:
    """A pickle reduction for a kernel, or None for anything else."""
    return (_kernel, (fn, tile_hints(obj))) if (fn := tile_function(obj)) else None


def _kernel(fn: Callable[..., Any], hints: dict[str, Any]) -> Any:
    import cuda.tile as ct

    return ct.kernel(fn, **hints)
