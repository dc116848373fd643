"""torch's private names."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from kernellab._libraries import Library, Name

_name = partial(Name, Library("torch", "torch", "2.8 to 2.16"))

tree_flatten = _name("torch.utils._pytree:tree_flatten")
tree_flatten_with_path = _name("torch.utils._pytree:tree_flatten_with_path")
tree_unflatten = _name("torch.utils._pytree:tree_unflatten")
tree_leaves = _name("torch.utils._pytree:tree_leaves")
tree_map = _name("torch.utils._pytree:tree_map")
tree_map_only = _name("torch.utils._pytree:tree_map_only")
register_pytree_node = _name("torch.utils._pytree:register_pytree_node")
attribute_key = _name("torch.utils._pytree:GetAttrKey")

tensor_version = _name("torch:Tensor._version")
storage_identity = _name("torch:UntypedStorage._cdata")
storage_use_count = _name("torch._C:_storage_Use_Count")
storage_at = _name("torch._C:_construct_storage_from_data_pointer")
without_torch_function = _name("torch._C:DisableTorchFunction")
autograd_has_torch_function = _name("torch.autograd:has_torch_function")
is_profiling = _name("torch._C._autograd:_profiler_enabled")
cuda_lazy_init = _name("torch.cuda:_lazy_init")
foreach_copy = _name("torch:_foreach_copy_")
cuda_sleep = _name("torch.cuda:_sleep")
operator = _name("torch._ops:OpOverload")
operator_packet = _name("torch._ops:OpOverloadPacket")
operator_schema = _name("torch._ops:OpOverload._schema")
check_with = _name("torch:_check_with")
next_sequence_number = _name("torch._C._autograd:_get_sequence_nr")
sequence_number = _name("torch._C:_FunctionBase._sequence_nr")
running_autograd_node = _name("torch._C:_current_autograd_node")

# These take seconds to import, so ask `is_loaded` first.
dynamo_reset = _name("torch._dynamo:reset")
dynamo_counters = _name("torch._dynamo.utils:counters")
dynamo_import = _name("torch._dynamo.symbolic_convert:_import_module")
extension_nvcc_flags = _name("torch.utils.cpp_extension:COMMON_NVCC_FLAGS")
run_inductors_graph = _name("torch._inductor.output_code:CompiledFxGraph.__call__")
build_extension = _name("torch.utils.cpp_extension:_jit_compile")
built_extensions = _name("torch.utils.cpp_extension:JIT_EXTENSION_VERSIONER.entries")

# What the first operation on a meta tensor imports, and sympy with it.
META_TENSORS_IMPORT = "torch.fx.experimental.symbolic_shapes"

cudnn_rnn = _name("torch:ops.aten._cudnn_rnn")
scaled_mm = _name("torch:_scaled_mm")
cast, unsafe_view = _name("torch:ops.aten._to_copy"), _name("torch:ops.aten._unsafe_view")
COPIES = [cast, unsafe_view]
MODULE_TABLES = [_name(f"torch.nn:Module._{name}") for name in ("parameters", "buffers", "modules")]
VENDOR_PRODUCTS = [
    _name(f"torch:_{kind}_mm")
    for kind in ("scaled", "scaled_grouped", "grouped", "int", "weight_int4pack", "weight_int8pack")
]

_dispatch_mode = _name("torch.utils._python_dispatch:TorchDispatchMode")
_skips_dynamo = _name(f"{_dispatch_mode.path}._should_skip_dynamo", since=(2, 13))


_function_modes = _name("torch.overrides:_get_current_function_mode_stack")
_pop_function_mode = _name("torch.overrides:_pop_mode_temporarily")
fake_avoids_device = _name("torch._subclasses.fake_tensor:FakeTensorMode.avoid_device_init")
fake_opens_device = _name("torch._subclasses.fake_tensor:init_gpu_context")


@contextmanager
def outside_function_modes() -> Iterator[None]:
    """Unlike `without_torch_function`, it leaves modes that are entered inside in force."""
    with ExitStack() as stack:
        for _ in _function_modes():
            stack.enter_context(_pop_function_mode())
        yield


def dispatch_mode() -> Any:
    """TorchDispatchMode as a base class. torch's own imports dynamo, to hide the mode from it."""
    own = {_skips_dynamo.name: classmethod(lambda _: False)} if _skips_dynamo.exists() else {}
    return type("DispatchMode", (_dispatch_mode.get(),), own)
