"""Triton kernels hold locks and loaded binaries, so they travel as their source function."""

import sys
from collections.abc import Callable
from typing import Any

_JIT_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")


def kernel_function(obj: object) -> Any:
    """The Python function under a kernel's decorators, or None if `obj` is no kernel."""
    jit = sys.modules.get("triton.runtime.jit")
    if jit is None or not isinstance(obj, jit.KernelInterface):
        return None
    while hasattr(obj, "fn"):
        obj = obj.fn
    return obj


def reduce_kernel(obj: Any) -> tuple[Callable[..., Any], tuple[Any, ...]] | None:
    """A pickle reduction for a kernel, or None for anything else."""
    if kernel_function(obj) is None:
        return None
    kind = type(obj).__name__
    if kind == "JITFunction":
        options = {name: getattr(obj, name) for name in _JIT_OPTIONS if hasattr(obj, name)}
        return _jit, (obj.fn, options)
    if kind == "InterpretedFunction":
        return _jit, (obj.fn, obj.kwargs)
    if kind == "Autotuner":
        pruning = {"perf_model": obj.perf_model, "top_k": obj.configs_top_k}
        options = {
            "prune_configs_by": {**pruning, "early_config_prune": obj.early_config_prune},
            "reset_to_zero": obj.reset_to_zero,
            "restore_value": obj.restore_value,
            "pre_hook": obj.pre_hook if obj.user_defined_pre_hook else None,
            "post_hook": obj.post_hook if obj.user_defined_post_hook else None,
        }
        return _autotune, (obj.fn, obj.configs, obj.keys, options)
    return None


def _jit(fn: Callable[..., Any], options: dict[str, Any]) -> Any:
    import triton

    return triton.jit(fn, **options)


def _autotune(kernel: Any, configs: list[Any], key: list[str], options: dict[str, Any]) -> Any:
    import triton

    return triton.autotune(configs, key, **options)(kernel)
