"""Helion's private names, and taking its kernels apart."""

from collections.abc import Callable
from functools import partial
from typing import Any

from kernellab._libraries import Library, Name

HELION = Library("Helion", "helion", "1.5 to 1.6")
_name = partial(Name, HELION)

_kernel = _name("helion.runtime.kernel:Kernel")
call = _name("helion.runtime.kernel:Kernel.__call__")
bind = _name("helion.runtime.kernel:Kernel.bind")
trace = _name("helion.runtime.kernel:BoundKernel.__init__")
find_device = _name("helion.runtime.kernel:_find_device")
to_fake = _name("helion._compiler.compile_environment:CompileEnvironment._to_fake_tensor")
to_triton = _name("helion.runtime.kernel:BoundKernel.to_code")
bound_call = _name("helion.runtime.kernel:BoundKernel.__call__")
generate = _name("helion.runtime.kernel:BoundKernel.compile_config")
search = _name("helion.runtime.kernel:BoundKernel.autotune")
settled_config = _name("helion.runtime.kernel:BoundKernel._implicit_config")
sm_count = _name("helion.runtime:get_num_sm")
base_error = _name("helion.exc:Base")
LAUNCHER_KEYWORD = "_launcher"


def helion_function(obj: Any) -> Any:
    """The Python function under `@helion.kernel`, or None if `obj` is no kernel."""
    return obj.fn if _kernel.is_loaded and isinstance(obj, _kernel.get()) else None


_key_function = _name("helion.runtime.kernel:Kernel._key_fn")


def reduce_helion_kernel(obj: Any) -> tuple[Callable[..., Any], tuple[Any, ...]] | None:
    """For pickle. A kernel holds locks and binaries, so it travels as its source function."""
    if not (fn := helion_function(obj)):
        return None
    return _rebuilt, (fn, obj.configs, obj.settings, _key_function.of(obj))


def _rebuilt(fn: Callable[..., Any], configs: list[Any], settings: Any, key: Any) -> Any:
    return _kernel(fn, configs=configs, settings=settings, key=key)
