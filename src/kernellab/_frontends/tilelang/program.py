"""Runs a TileLang kernel's own host code, which checks the arguments and computes the grids.

That code finds by name whatever touches the GPU, and so finds the lab's functions.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

from kernellab._binaries import launch_log
from kernellab._binaries.fake_dlpack import exportable
from kernellab._frontends.tilelang.building import build
from kernellab._libraries import tilelang as internals
from kernellab._model.binary import Binary, Extent, Launch, Target
from kernellab._model.problem import Config
from kernellab._toolchains import cuobjdump
from kernellab._toolchains.cache import Products

_WITHOUT_EFFECT = (
    *("__tvm_set_device", "__tvm_tensormap_create_tiled", "__tvm_tensormap_create_im2col"),
    "__tvm_cuda_stream_set_access_policy_window",
    "__tvm_cuda_stream_reset_access_policy_window",
)
_DYNAMIC_SHARED = "tirx.use_dyn_shared_memory"
_WITHOUT_VALUE = ("tirx.use_programtic_dependent_launch", "tirx.use_cooperative_launch")

# Host code keeps the functions that it has found, so those hold nothing of one call.
_launched: list[tuple[str, Sequence[Any]]] = []


def _note(name: str, *values: Any) -> None:
    _launched.append((name, values))


class Program:
    """`config` is what an autotuner made the kernel with."""

    def __init__(self, kernel: Any, target: Target) -> None:
        self._kernel, self._target = kernel, target
        functions = kernel.artifact.device_mod.functions.values()
        # TVM's strings are of a subclass, which `str` keeps and no result can hold.
        self._attributes = {f.attrs["global_symbol"][:]: f.attrs for f in functions}
        self.config: Config = {}

    def __call__(self, *arguments: object) -> None:
        for name in _WITHOUT_EFFECT:
            internals.register_function(name, lambda *_: None, override=True)
        for name in self._attributes:
            internals.register_function(name, partial(_note, name), override=True)
        _launched.clear()
        self._host(*exportable(arguments))
        for name, values in _launched:
            launch_log.launch(self._binary(name, self._launch(name, values)), self._target)

    def require_room(self) -> None:
        """Compiles it, and raises what any launch of it would."""
        for name, attributes in self._attributes.items():
            stated = attributes.get("dyn_shared_memory_buf", 0)
            shared_bytes = int(stated) if isinstance(getattr(stated, "value", stated), int) else 0
            binary = self._binary(name, Launch((1, 1, 1), (1, 1, 1), shared_bytes))
            launch_log.require_room(binary, self._target)

    @cached_property
    def _host(self) -> Any:
        return internals.compile_host(self._kernel.adapter)

    @cached_property
    def _stages(self) -> Products:
        kernel, source = self._kernel, self._kernel.artifact.kernel_source[:]
        options = dict(kernel.pass_configs)
        return {
            "tir": kernel.artifact.device_mod.script().encode(),
            "cu": source.encode(),
            **build(source, kernel.target, options, kernel.compile_flags or ()),
        }

    def _launch(self, name: str, values: Sequence[Any]) -> Launch:
        """The launch's own parameters follow the kernel's."""
        stated = map(str, self._attributes[name].get("tirx.kernel_launch_params", ()))
        tags = [tag for tag in stated if tag not in _WITHOUT_VALUE]
        given = dict(zip(tags, values[len(values) - len(tags) :], strict=True))

        def extent(prefix: str) -> Extent:
            x, y, z = (int(given.get(prefix + axis, 1)) for axis in "xyz")
            return x, y, z

        grid, block, cluster = map(extent, ("blockIdx.", "threadIdx.", "tir.cluster_dim_"))
        return Launch(grid, block, int(given.get(_DYNAMIC_SHARED, 0)), cluster)

    def _binary(self, name: str, launch: Launch) -> Binary:
        bare = Binary(
            name=name,
            language="tilelang",
            target=self._target.name,
            config=self.config,
            stages=self._stages,
            launch=launch,
        )
        return cuobjdump.completed(bare, self._target)
