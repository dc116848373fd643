"""Counts and times the kernels of a process, those in CUDA graphs too."""

import re
from collections.abc import Iterable
from typing import Any

from kernellab._model.capture import Request, Tally
from kernellab._runtimes.cuda.callbacks import load_cupti, refusal

_BUFFER_BYTES = 1 << 20
_FLUSH_FORCED = 1


class Lister:
    def __init__(self, request: Request) -> None:
        from cupti import cupti

        load_cupti()
        self.tally, self._cupti = Tally(), cupti
        self._search = re.compile(request.kernel, re.IGNORECASE).search
        self._kind = cupti.ActivityKind.CONCURRENT_KERNEL
        try:
            cupti.activity_register_callbacks(lambda: (_BUFFER_BYTES, 0), self._count)
            cupti.activity_enable(self._kind)
        except Exception as error:  # cupti-python's errors share no class.
            raise refusal(error) from None

    def end(self) -> None:
        self._cupti.activity_flush_all(_FLUSH_FORCED)
        self._cupti.activity_disable(self._kind)

    def _count(self, records: Iterable[Any]) -> None:
        launches, time_ns = self.tally.launches, self.tally.time_ns
        for record in records:
            if record.kind == self._kind and self._search(name := record.name):
                start, end = int(record.start), int(record.end)
                launches[name] = launches.get(name, 0) + 1
                # A kernel that is still running at the program's end has no times.
                time_ns[name] = time_ns.get(name, 0) + (end - start if 0 < start <= end else 0)
