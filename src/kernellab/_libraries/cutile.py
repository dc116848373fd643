"""cuTile's private names, and taking its kernels apart."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

from kernellab._libraries import Library, Name

_name = partial(Name, Library("cuTile", "cuda.tile", "1.9"))

launch = _name("cuda.tile:launch")
native_launch = _name("cuda.tile._cext:launch")
exhaustive_search = _name("cuda.tile.tune:exhaustive_search")
temp_dir = _name("cuda.tile._cext:default_tile_context.config.temp_dir")
cache_dir = _name("cuda.tile._cext:default_tile_context.config.cache_dir")
get_sm_arch = _name("cuda.tile._compile:get_sm_arch")
find_compiler = _name("cuda.tile._compile:_find_compiler_bin")

python_function = _name("cuda.tile:kernel._pyfunc")
annotated_function = _name("cuda.tile:kernel._annotated_function")
compiler_options = _name("cuda.tile:kernel._compiler_options")
_kernel = _name("cuda.tile:kernel")


def tile_function(obj: object) -> Any:
    """The Python function under `@ct.kernel`, or None if `obj` is no kernel."""
    return python_function.of(obj) if _kernel.is_loaded and isinstance(obj, _kernel.get()) else None


def tile_hints(kernel: Any) -> dict[str, Any]:
    options = compiler_options.of(kernel)
    return {field.name: getattr(options, field.name) for field in dataclasses.fields(options)}


def copy_of(kernel: Any) -> Any:
    """With an empty cache. What is no kernel stays as it is."""
    return _rebuilt(fn, tile_hints(kernel)) if (fn := tile_function(kernel)) else kernel


def reduce_tile_kernel(obj: Any) -> tuple[Callable[..., Any], tuple[Any, ...]] | None:
    """For pickle. A kernel holds loaded binaries, so it travels as its source function."""
    return (_rebuilt, (fn, tile_hints(obj))) if (fn := tile_function(obj)) else None


def _rebuilt(fn: Callable[..., Any], hints: dict[str, Any]) -> Any:
    return _kernel(fn, **hints)
