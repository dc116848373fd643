"""The kernels that a call launches, each with its cubin, from any language or library."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from kernellab._binaries.cubin import has_kernel
from kernellab._model.binary import Launch
from kernellab._runtimes.cuda.callbacks import MODULE_LOADED, RESOURCE, Subscription, cubin_in
from kernellab._runtimes.cuda.driver import synchronize

_BUFFER_BYTES = 256 << 10
_FLUSH_FORCED = 1


@dataclass(frozen=True)
class TracedLaunch:
    """`cubins` are those that name the kernel, the latest first."""

    name: str
    launch: Launch
    registers: int
    cubins: list[bytes]


class Watcher:
    """Sees only cubins that are loaded after it is made. It lasts as long as the process."""

    def __init__(self) -> None:
        from cupti import cupti

        self._cupti = cupti
        self._cubins: list[bytes] = []
        self._launches: list[tuple[int, str, Launch, int]] = []
        Subscription(self._on_load).enable(RESOURCE, [MODULE_LOADED])

    def watch(self, call: Callable[[], object]) -> list[TracedLaunch]:
        cupti, kind = self._cupti, self._cupti.ActivityKind.CONCURRENT_KERNEL
        self._launches = []
        synchronize()
        cupti.activity_register_callbacks(lambda: (_BUFFER_BYTES, 0), self._on_records)
        cupti.activity_enable(kind)
        try:
            call()
            synchronize()
        finally:
            cupti.activity_disable(kind)
            cupti.activity_flush_all(_FLUSH_FORCED)
        first: dict[tuple[str, int], Launch] = {}
        for _, name, launch, registers in sorted(self._launches, key=lambda record: record[0]):
            first.setdefault((name, registers), launch)
        return [
            TracedLaunch(name, launch, registers, self._naming(name))
            for (name, registers), launch in first.items()
        ]

    def _naming(self, name: str) -> list[bytes]:
        return [cubin for cubin in reversed(self._cubins) if has_kernel(cubin, name)]

    def _on_load(self, _: object, domain: int, number: int, resource: int) -> None:
        self._cubins.append(cubin_in(resource))

    def _on_records(self, records: Iterable[Any]) -> None:
        for r in records:
            if r.kind == self._cupti.ActivityKind.CONCURRENT_KERNEL:
                launch = Launch(
                    (r.grid_x, r.grid_y, r.grid_z),
                    (r.block_x, r.block_y, r.block_z),
                    r.dynamic_shared_memory,
                    (r.cluster_x or 1, r.cluster_y or 1, r.cluster_z or 1),
                )
                self._launches.append((r.start, r.name, launch, r.registers_per_thread))
