"""Triton's private names, and taking its kernels apart. It documents little but its language."""

from collections.abc import Callable
from functools import partial
from typing import Any

from kernellab._libraries import Library, Name

TRITON = Library("Triton", "triton", "3.4 to 3.9")
_name = partial(Name, TRITON)

set_driver = _name("triton.runtime.driver:driver.set_active")
nvidia_driver = _name("triton.backends.nvidia.driver:CudaDriver")
dot_precisions = _name("triton.backends.nvidia.compiler:CUDAOptions.allowed_dot_input_precisions")
gpu_target = _name("triton.backends.compiler:GPUTarget")
find_rocm_linker = _name("triton.backends.amd.compiler:HIPBackend.path_to_rocm_lld", before=(3, 5))
blackwell_ptxas = _name("triton.knobs:nvidia.ptxas_blackwell", since=(3, 6))
refresh_knobs = _name("triton.knobs:refresh_knobs", since=(3, 5))

# Each takes tens of milliseconds at a process's first launch, and is cached from then on.
FIRST_LAUNCH_KEYS = [
    _name("triton.runtime.cache:triton_key", since=(3, 5)),
    _name("triton.runtime.build:platform_key", before=(3, 8)),
]

# What a process's first launch imports, in the releases that have it.
FIRST_LAUNCH_IMPORTS = ("triton.compiler.code_generator", "triton.experimental.gluon")

jit_function = _name("triton:JITFunction")
jit_run = _name("triton:JITFunction.run")
jit_parameters = _name("triton:JITFunction.params")
jit_binaries = _name("triton:JITFunction.device_caches")
jit_compile = _name("triton:JITFunction._do_compile", since=(3, 5))
jit_source_lines = _name("triton.runtime.jit:JITCallable.raw_src", since=(3, 5))
compile_source = _name("triton.compiler:compile")
compiled_run = _name("triton:compiler.CompiledKernel.run")
compiled_launcher = _name("triton:compiler.CompiledKernel.__getitem__")
compiled_load = _name("triton:compiler.CompiledKernel._init_handles")
launch_metadata = _name("triton:compiler.CompiledKernel.launch_metadata")

autotuner_run = _name("triton:runtime.Autotuner.run")
autotuner_bench = _name("triton:runtime.Autotuner._bench")
autotuner_winners = _name("triton:runtime.Autotuner.cache")

base_value = _name("triton.language.core:base_value")
aggregate = _name("triton.language.core:_aggregate")
is_builtin = _name("triton.language.core:is_builtin")
combine_sum = _name("triton.language.standard:_sum_combine")
combine_product = _name("triton.language.standard:_prod_combine")
combine_max = _name("triton.language.standard:_elementwise_max")
combine_min = _name("triton.language.standard:_elementwise_min")


def _in_interpreter(path: str, **releases: tuple[int, int]) -> Name:
    return _name(f"triton.runtime.interpreter:{path}", **releases)


interpreted_function = _in_interpreter("InterpretedFunction")
interpreted_call = _in_interpreter("InterpretedFunction.__call__")
interpreted_rewrite = _in_interpreter("InterpretedFunction.rewrite")
interpreted_rewriter = _in_interpreter("InterpretedFunction.rewriter")
rewriter_options = _in_interpreter("FunctionRewriter.kwargs")
interpreted_launch = _in_interpreter("GridExecutor.__call__")
interpreter_semantic = _in_interpreter("interpreter_semantic")
interpreter_builder = _in_interpreter("interpreter_builder")
to_pointer = _in_interpreter("_implicit_cvt")
to_tensor = _in_interpreter("interpreter_semantic.to_tensor")
cast = _in_interpreter("interpreter_semantic.cast")
logical_and = _in_interpreter("interpreter_semantic.logical_and")
logical_or = _in_interpreter("interpreter_semantic.logical_or")
logical_not = _in_interpreter("interpreter_semantic.not_")
promote_integers = _in_interpreter("interpreter_semantic.integer_promote_impl")
patch_language = _in_interpreter("_patch_lang")
tensor_handle = _in_interpreter("TensorHandle")
numpy_type = _in_interpreter("_get_np_dtype")
validate_descriptor = _in_interpreter("TensorDescHandle.validate")
create_cast = _in_interpreter("InterpreterBuilder.cast_impl")
create_conversion = _in_interpreter("InterpreterBuilder.create_fp_to_fp")
create_unary = _in_interpreter("InterpreterBuilder.unary_op")
create_binary = _in_interpreter("InterpreterBuilder.binary_op")
create_minimum = _in_interpreter("InterpreterBuilder.create_minnumf")
create_maximum = _in_interpreter("InterpreterBuilder.create_maxnumf")
create_clamp = _in_interpreter("InterpreterBuilder.create_clampf")
create_fma = _in_interpreter("InterpreterBuilder.create_fma")
create_dot = _in_interpreter("InterpreterBuilder.create_dot")
create_atomic = _in_interpreter("InterpreterBuilder.create_atomic_rmw")
create_block_load = _in_interpreter("InterpreterBuilder.create_tensor_pointer_load", before=(3, 8))
create_descriptor_load = _in_interpreter("InterpreterBuilder.create_descriptor_load")
create_extern = _in_interpreter("InterpreterBuilder.create_extern_elementwise")
create_assembly = _in_interpreter("InterpreterBuilder.create_inline_asm")
MEMBERS_OF_GIVEN_OBJECTS = [
    *map(_in_interpreter, ("GridExecutor.fn", "GridExecutor.grid", "TensorHandle.data")),
    _in_interpreter("BlockPointerHandle.materialize_pointers", before=(3, 8)),
    _in_interpreter("TensorDescHandle.materialize_pointers"),
    _in_interpreter("interpreter_builder.options.sanitize_overflow"),
    _name("triton.language:tensor.handle"),
    *(
        _name(f"triton.runtime.jit:KernelParam.{member}")
        for member in ("is_constexpr", "annotation_type", "do_not_specialize")
    ),
]
INTERPRETERS_OWN_CHECKS = [
    _in_interpreter("_patch_lang_core._new_to_ir"),
    _in_interpreter("TensorHandle.__post_init__", since=(3, 6)),
]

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
_JIT_OPTIONS = [
    _name(f"{jit_function.path}.{option}")
    for option in ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")
]


def is_autotuner(obj: object) -> bool:
    return _autotuner.is_loaded and isinstance(obj, _autotuner.get())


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
    return (_jit, (obj.fn, obj.kwargs)) if type(obj) is interpreted_function.get() else None


def _jit(fn: Callable[..., Any], options: dict[str, Any]) -> Any:
    import triton

    return triton.jit(fn, **options)


def _autotune(kernel: Any, configs: list[Any], key: list[str], options: dict[str, Any]) -> Any:
    import triton

    return triton.autotune(configs, key, **options)(kernel)
