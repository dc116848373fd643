"""What a worker takes from the lab's process as it is now, not as the fork server found it."""

import importlib
import os
import sys
import tempfile
import threading
from collections.abc import Mapping

from msgspec import Struct

from kernellab._workers.server_key import process_status

IN_WORKER = "KERNELLAB_IN_WORKER"

_umask_lock = threading.Lock()


class Surroundings(Struct, frozen=True):
    """What a process cannot take on later, such as its limits, is in the server's key instead."""

    folder: bytes
    variables: dict[bytes, bytes]
    import_path: list[str]
    umask: int

    @classmethod
    def current(cls) -> "Surroundings":
        return cls(os.getcwdb(), dict(os.environb), list(map(str, sys.path)), _umask())

    def enter(self, set_by_imports: Mapping[bytes, bytes]) -> None:
        os.chdir(self.folder)
        os.umask(self.umask)
        os.environb.clear()
        os.environb.update({**self.variables, **set_by_imports})
        os.environ[IN_WORKER] = "1"
        sys.path[:] = self.import_path
        tempfile.tempdir = None
        importlib.invalidate_caches()


def _umask() -> int:
    if listed := process_status().get("Umask"):
        return int(listed, 8)
    with _umask_lock:  # gVisor does not list it, and no call reads it without setting it.
        os.umask(umask := os.umask(0o077))
    return umask
