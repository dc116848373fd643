"""The private folder in which commands find fork servers: one socket for each, named KEY.PID."""

import contextlib
import errno
import fcntl
import os
import socket
import struct
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

MOST_SERVERS = 8
LOCK_SECONDS = 5.0
_DRAFT = "new"
_SOCKET = socket.AF_UNIX, socket.SOCK_SEQPACKET
_CREDENTIALS = struct.Struct("iII")


def folder_path() -> Path:
    """After `su`, XDG_RUNTIME_DIR is another user's. TMPDIR may be shared among machines."""
    runtime = os.environ.get("XDG_RUNTIME_DIR", "")
    with contextlib.suppress(OSError):
        if os.path.isabs(runtime) and os.stat(runtime).st_uid == os.geteuid():
            return Path(runtime, "kernellab")
    return Path(tempfile.gettempdir(), f"kernellab-{os.geteuid()}-{socket.gethostname()}")


def is_own(connection: socket.socket) -> bool:
    """Whether the other end is this user's."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(credentials)[1] == os.geteuid())


class ServerFolder(contextlib.AbstractContextManager["ServerFolder"]):
    """Open and locked, so that of several first commands only one starts a server.

    It raises OSError if the folder cannot be used or trusted.
    """

    def __init__(self) -> None:
        self.path = folder_path()
        with contextlib.suppress(FileExistsError):
            self.path.mkdir(0o700)
        self._descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        # This names the very folder that is checked, and fits in a socket's 108 bytes.
        self._short = Path(f"/proc/self/fd/{self._descriptor}")
        try:
            status = os.fstat(self._descriptor)
            if status.st_uid != os.geteuid() or status.st_mode & 0o077:
                raise PermissionError(errno.EACCES, "It is not private to you")
            self._lock()
        except BaseException:
            os.close(self._descriptor)
            raise

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    def servers(self) -> list[tuple[str, int]]:
        """Each socket's key and process, the one that was used longest ago first."""
        found = []
        for entry in os.scandir(self._short):
            key, _, pid = entry.name.partition(".")
            with contextlib.suppress(FileNotFoundError, ValueError):
                found.append((entry.stat().st_mtime_ns, key, int(pid)))
        return [(key, pid) for _, key, pid in sorted(found)]

    def connect(self, key: str) -> tuple[socket.socket, int] | None:
        """A connection, and the server's process. It may still be importing."""
        for pid in [pid for found, pid in self.servers() if found == key]:
            connection, path = socket.socket(*_SOCKET), self._socket(key, pid)
            connection.setblocking(False)
            with contextlib.suppress(OSError):
                connection.connect(str(path))
                if is_own(connection):
                    os.utime(path)
                    return connection, pid
            connection.close()
            self.remove(key, pid)
        return None

    @contextlib.contextmanager
    def listening(self) -> Iterator[socket.socket]:
        """A new socket, to hand to a server and then `publish`."""
        for key, pid in self.servers()[: 1 - MOST_SERVERS or None]:
            self.remove(key, pid)
        (draft := self._short / _DRAFT).unlink(missing_ok=True)
        with socket.socket(*_SOCKET) as listener:
            listener.bind(str(draft))
            draft.chmod(0o600)
            listener.listen()
            yield listener

    def publish(self, key: str, pid: int) -> None:
        (self._short / _DRAFT).rename(self._socket(key, pid))

    def remove(self, key: str, pid: int) -> None:
        """A server without its socket ends once its commands have."""
        self._socket(key, pid).unlink(missing_ok=True)

    def _socket(self, key: str, pid: int) -> Path:
        return self._short / f"{key}.{pid}"

    def _lock(self) -> None:
        """Its holder may have been suspended, so the wait has an end."""
        deadline = time.monotonic() + LOCK_SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(BlockingIOError):
                return fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(0.002)
        raise TimeoutError(errno.ETIMEDOUT, "Another command keeps it locked")


def describe_trouble(error: OSError) -> str:
    return (
        f"The fork server cannot be kept in {folder_path()}: {error.strerror or error}. "
        "Set XDG_RUNTIME_DIR to a folder of your own, or KERNELLAB_SERVER=0."
    )
