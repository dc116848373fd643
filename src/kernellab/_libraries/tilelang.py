"""TileLang's private names."""

from functools import partial

from kernellab._libraries import Library, Name

TILELANG = Library("TileLang", "tilelang", "0.1.16")
_name = partial(Name, TILELANG)

has_cache = _name("tilelang.env:Environment.is_cache_enabled")
find_toolkit = _name("tilelang.contrib.nvcc:find_cuda_path")
nvcc_path = _name("tilelang.contrib.nvcc:get_nvcc_compiler")
resolve_backend = _name("tilelang.backend.module:create_backend_context")
normal_options = _name("tilelang.transform.pass_config:normalize_pass_configs")
new_kernel = _name("tilelang.jit.kernel:JITKernel.__init__")
run_kernel = _name("tilelang.jit.kernel:JITKernel.__call__")
declare_outputs = _name("tilelang.jit.kernel:prepare_tvm_ffi_callee_allocated_outputs")
lower = _name("tilelang.engine.lower:lower_with_context")
generate_host = _name("tilelang.engine.lower:host_codegen")
compile_device = _name("tilelang.cuda.backend:tilelang_callback_cuda_compile")
compile_host = _name("tilelang.jit.adapter.tvm_ffi:TVMFFIKernelAdapter._make_executable")
device_source = _name("tilelang.jit.adapter.tvm_ffi:TVMFFIKernelAdapter.get_device_source")
register_function = _name("tvm_ffi:register_global_func")

search = _name("tilelang.autotuner.tuner:AutoTuner.run")
search_result = _name("tilelang.autotuner.tuner:AutotuneResult")
search_compilers = _name("tilelang.autotuner.tuner:AutoTuner._ensure_jit_functions")
search_arguments = _name("tilelang.autotuner.tuner:AutoTuner._kernel_parameters")
search_parameters = _name("tilelang.autotuner.tuner:AutoTuner._function_parameters")
options_keyword = _name("tilelang.autotuner.tuner:_PASS_CONFIGS_KEY")
