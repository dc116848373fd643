"""The lab's side of the fork server, which makes a fresh worker cost a fraction of a second."""

import atexit
import json
import os
import socket
import subprocess
import sys
import threading

from msgspec import Struct

from kernellab._model.errors import UsageError

IN_WORKER = "KERNELLAB_IN_WORKER"

_READ_AT_IMPORT = ("CUDA", "TRITON", "PYTORCH", "TORCH", "OMP_", "MKL_", "LD_", "NVIDIA")
FAKE_GPU = "fake"
"""The kind of worker that compiles: it has neither a GPU nor Triton's interpreter."""

# Imports leave no garbage, and looking for it takes a tenth of their time.
_START = (
    "import gc, json, sys; gc.disable(); sys.path[:] = json.loads(sys.argv[1]); "
    "import kernellab._workers.main as main; getattr(main, sys.argv[2])(*sys.argv[3:])"
)


def worker_command(function: str, *arguments: str) -> list[str]:
    """Starts Python on a function of the module `main`."""
    # A user's triton.py or torch.py in the current folder must not shadow the library.
    path = sorted(map(str, sys.path), key=lambda folder: os.path.abspath(folder) == os.getcwd())
    return [sys.executable, "-u", "-c", _START, json.dumps(path), function, *arguments]


class Surroundings(Struct, frozen=True):
    """What a worker takes from the lab's process as it is now, not as the server found it."""

    folder: bytes
    variables: dict[bytes, bytes]
    import_path: list[str]

    @classmethod
    def current(cls) -> "Surroundings":
        return cls(os.getcwdb(), dict(os.environb), list(map(str, sys.path)))

    def enter(self) -> None:
        os.chdir(self.folder)
        os.environb.clear()
        os.environb.update(self.variables)
        sys.path[:] = self.import_path


def _settings() -> dict[str, str]:
    return {k: v for k, v in os.environ.items() if k.startswith(_READ_AT_IMPORT)}


class ForkServer:
    def __init__(self, kind: str) -> None:
        self.settings = _settings()
        self._owner = os.getpid()
        self._lock = threading.Lock()
        self._answered = False
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                worker_command("serve", str(theirs.fileno()), kind),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    @property
    def is_alive(self) -> bool:
        return self._owner == os.getpid() and self._process.poll() is None

    def fork(self, descriptors: list[int]) -> int:
        return self._ask(b"fork", descriptors)

    def reap(self, pid: int) -> int:
        """Ends a worker and all that it started. A signal gives a negative status."""
        return self._ask(b"reap %d" % pid, [])

    def close(self) -> None:
        self._control.close()
        if self._owner == os.getpid():
            if not self._answered:  # It is still importing, and has no worker to end.
                self._process.kill()
            self._process.wait()

    def _ask(self, request: bytes, descriptors: list[int]) -> int:
        with self._lock:
            try:
                socket.send_fds(self._control, [request], descriptors)
                answer = int(self._control.recv(64))
            except (OSError, ValueError):
                self.close()
                raise UsageError(
                    "The lab's worker did not start. Run `kernellab doctor`."
                ) from None
            except KeyboardInterrupt:  # The answer would be taken for the next request's.
                self.close()
                raise
            self._answered = True
            return answer


_servers: dict[str, ForkServer] = {}
_lock = threading.Lock()


def fork_server_for(kind: str) -> ForkServer:
    """One server for each kind of device serves all the calls of a program."""
    with _lock:
        server = _servers.get(kind)
        if server is None or not server.is_alive or server.settings != _settings():
            if server:
                server.close()
            server = _servers[kind] = ForkServer(kind)
        return server


@atexit.register
def close_fork_servers() -> None:
    """Ends every server, and with them every worker."""
    for server in _servers.values():
        server.close()
