"""Triton's private names, and taking its kernels apart. It documents little but its language."""

from collections.abc import Callable
from functools import partial
from typing import Any

from kernellab._libraries import Library, Name

TRITON = Library("Triton", "triton", "3.4 to 3.7")
_name = partial(Name, TRITON)

set_driver = _name("triton.runtime.driver:driver.set_active")
nvidia_driver = _name("triton.backends.nvidia.driver:CudaDriver")
gpu_target = _name("triton.backends.compiler:GPUTarget")
find_rocm_linker = _name("triton.backends.amd.compiler:HIPBackend.path_to_rocm_lld", before=(3, 5))
blackwell_ptxas = _name("triton.knobs:nvidia.ptxas_blackwell", since=(3, 6))
refresh_knobs = _name("triton.knobs:refresh_knobs", since=(3, 5))
hash_compiler = _name("triton.runtime.cache:triton_key", since=(3, 5))

# What a process's first launch imports, in the releases that have it.
FIRST_LAUNCH_IMPORTS = ("triton.compiler.code_generator", "triton.experimental.gluon")

jit_function = _name("triton:JITFunction")
jit_run = _name("triton:JITFunction.run")
jit_binaries = _name("triton:JITFunction.device_caches")
jit_compile = _name("triton:JITFunction._do_compile", since=(3, 5))
jit_source_lines = _name("triton.runtime.jit:JITCallable.raw_src", since=(3, 5))
compile_source = _name("triton.compiler:compile")
compiled_run = _name("triton:compiler.CompiledKernel.run")
compiled_load = _name("triton:compiler.CompiledKernel._init_handles")
launch_metadata = _name("triton:compiler.CompiledKernel.launch_metadata")

autotuner_run = _name("triton:runtime.Autotuner.run")
autotuner_bench = _name("triton:runtime.Autotuner._bench")
autotuner_winners = _name("triton:runtime.Autotuner.cache")

interpreted_launch = _name("triton.runtime.interpreter:GridExecutor.__call__")
new_tensor = _name("triton.runtime.interpreter:TensorHandle.__init__")
patch_tensor = _name("triton.runtime.interpreter:_patch_lang_tensor")
create_dot = _name("triton.runtime.interpreter:InterpreterBuilder.create_dot")
create_extern = _name("triton.runtime.interpreter:InterpreterBuilder.create_extern_elementwise")
create_assembly = _name("triton.runtime.interpreter:InterpreterBuilder.create_inline_asm")
validate_descriptor = _name("triton.runtime.interpreter:TensorDescHandle.validate")

out_of_resources = _name("triton:OutOfResources")
ptxas_error = _name("triton.runtime.errors:PTXASError")
interpreter_error = _name("triton:InterpreterError")
compilation_error = _name("triton:CompilationError")
static_assertion = _name("triton.compiler.errors:CompileTimeAssertionFailure")
interpreted_static_assert = _name("triton.runtime.interpreter:_patch_lang_core._new_static_assert")
type_to_ir = _name("triton.language:dtype.to_ir")
SIZE_CHECKS = [
    _name("triton.language:arange"),
    _name("triton.language:make_tensor_descriptor"),
    _name("triton._utils:validate_block_shape"),
    validate_descriptor,
]

_kernel = _name("triton:KernelInterface")
_autotuner = _name("triton:runtime.Autotuner")
_interpreted = _name("triton.runtime.interpreter:InterpretedFunction")
_JIT_OPTIONS = [
    _name(f"{jit_function.path}.{option}")
    for option in ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")
]


def kernel_function(obj: object) -> Any:
    """The Python function under a kernel's decorators, or None if `obj` is no kernel."""
    if not (_kernel.is_loaded and isinstance(obj, _kernel.get())):
        return None
    while hasattr(obj, "fn"):
        obj = obj.fn
    return obj


def reduce_kernel(obj: Any) -> tuple[Callable[..., Any], tuple[Any, ...]] | None:
    """For pickle. A kernel holds locks and binaries, so it travels as its source function."""
    if kernel_function(obj) is None:
        return None
    if type(obj) is jit_function.get():
        return _jit, (obj.fn, {option.name: option.of(obj) for option in _JIT_OPTIONS})
    if type(obj) is _autotuner.get():
        pruning = {"perf_model": obj.perf_model, "top_k": obj.configs_top_k}
        options = {
            "prune_configs_by": {**pruning, "early_config_prune": obj.early_config_prune},
            "reset_to_zero": obj.reset_to_zero,
            "restore_value": obj.restore_value,
            "pre_hook": obj.pre_hook if obj.user_defined_pre_hook else None,
            "post_hook": obj.post_hook if obj.user_defined_post_hook else None,
        }
        return _autotune, (obj.fn, obj.configs, obj.keys, options)
    return (_jit, (obj.fn, obj.kwargs)) if type(obj) is _interpreted.get() else None


def _jit(fn: Callable[..., Any], options: dict[str, Any]) -> Any:
    import triton

    return triton.jit(fn, **options)


def _autotune(kernel: Any, configs: list[Any], key: list[str], options: dict[str, Any]) -> Any:
    import triton

    return triton.autotune(configs, key, **options)(kernel)
