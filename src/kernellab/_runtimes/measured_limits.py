"""A GPU's measured limits, kept for a day so that later commands need not measure them."""

import contextlib
import time
from collections.abc import Callable

import msgspec

from kernellab._files.writing import cache_folder, write_atomically
from kernellab._model.errors import UsageError
from kernellab._toolchains.cache import digest

KEPT_SECONDS = 24 * 3600


class MeasuredLimits:
    """
    Args:
        identity: The GPU, and all that its limits depend on.
        is_undisturbed: A rate is stored only if this holds before and after it is measured.
    """

    def __init__(
        self, identity: Callable[[], list[object]], is_undisturbed: Callable[[], bool]
    ) -> None:
        self._identity, self._is_undisturbed = identity, is_undisturbed
        self._rates: dict[str, float | None] = {}

    def rate(self, name: str, measure: Callable[[], float | None]) -> float | None:
        if name not in self._rates:
            self._rates[name] = self._stored_or(name, measure)
        return self._rates[name]

    def _stored_or(self, name: str, measure: Callable[[], float | None]) -> float | None:
        path = cache_folder() / "limits" / digest(self._identity(), name)
        with contextlib.suppress(OSError, msgspec.DecodeError):
            measured_at, stored = msgspec.json.decode(path.read_bytes(), type=tuple[float, float])
            if 0 <= time.time() - measured_at < KEPT_SECONDS and stored > 0:
                return stored
        was_undisturbed, rate = self._is_undisturbed(), measure()
        if rate and was_undisturbed and self._is_undisturbed():
            with contextlib.suppress(UsageError):  # A cache that cannot be written only costs time.
                write_atomically(path, msgspec.json.encode([time.time(), rate]))
        return rate
