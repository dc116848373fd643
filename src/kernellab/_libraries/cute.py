"""CuTe DSL's private names."""

from functools import partial

from kernellab._libraries import Library, Name

CUTE = Library("CuTe DSL", "cutlass", "4.9")
_name = partial(Name, CUTE)

architecture = _name("cutlass.base_dsl.env_manager:EnvironmentVarManager.arch")
prepare = _name("cutlass.base_dsl.dsl:BaseDSL._prepare_compilation")
trace = _name("cutlass.base_dsl.dsl:BaseDSL.generate_original_ir")
build = _name("cutlass.base_dsl.dsl:BaseDSL.compile_and_cache")
link = _name("cutlass.base_dsl.compiler:Compiler.jit")
keep_ptx = _name("cutlass.base_dsl.compiler:KeepPTX")
keep_cubin = _name("cutlass.base_dsl.compiler:KeepCUBIN")
dump_folder = _name("cutlass.base_dsl.compiler:DumpDir")
parse_module = _name("cutlass._mlir.ir:Module.parse")

_FUNCTION = "cutlass.cutlass_dsl.cuda_jit_executor:CudaDialectJitCompiledFunction"
device_count = _name(f"{_FUNCTION}.num_devices")
unload = _name("cutlass.cutlass_dsl.cuda_jit_executor:CudaDialectJitModule.unload")
run = _name("cutlass.base_dsl.jit_executor:JitExecutor.run_compiled_program")
wrap_tensor = _name("cutlass.cute.runtime:_Tensor.__init__")
load_module = _name("cutlass.base_dsl.export.external_binary_module:ExternalBinaryModule.__init__")
EXPORTS = [_name(f"{_FUNCTION}.{name}") for name in ("export_to_c", "dump_to_object")]

# This module needs apache-tvm-ffi.
_FFI = "cutlass.cutlass_dsl.tvm_ffi_provider:TVMFFIJitCompiledFunction"
FFI_CALLS = [_name(f"{_FFI}.__call__"), _name(f"{_FFI}WithKwargs.__call__")]
FFI_EXPORTS = [_name(f"{_FFI}Base.{name}") for name in ("export_to_c", "dump_to_object")]

_HARDWARE = "cutlass.utils.hardware_info:HardwareInfo"
open_hardware = _name(f"{_HARDWARE}.__init__")
sm_count = _name(f"{_HARDWARE}.get_device_multiprocessor_count")
active_clusters = _name(f"{_HARDWARE}.get_max_active_clusters")
l2_bytes = _name(f"{_HARDWARE}.get_l2_cache_size_in_bytes")

base_error = _name("cutlass.base_dsl.common:DSLBaseError")
