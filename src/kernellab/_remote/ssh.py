"""An agent on another machine, through the system's ssh with the user's own configuration."""

import contextlib
import re
import shlex
import shutil
import subprocess
import tempfile
import threading
import time
from typing import IO

from kernellab._model.address import Address
from kernellab._model.errors import UsageError
from kernellab._remote import messages
from kernellab._remote.executor import installing, require_version
from kernellab._workers.pool import Lost

RECONNECT_SECONDS = 60.0

# It is the same text for every call, and one that any login shell passes on to sh. The folder of
# the environment comes on the standard input, so no word of the user's is ever parsed.
_COMMAND = (
    "sh -c '"
    'IFS= read -r home; case "$home" in /*) ;; ?*) home="$HOME/$home";; esac; '
    'if [ -n "$home" ]; then PATH="$home/bin:$PATH"; set -- "$home/bin/python" -m kernellab; '
    'else PATH="$PATH:$HOME/.local/bin"; set -- python3 -m kernellab; '
    "if command -v kernellab >/dev/null; then set -- kernellab; fi; fi; "
    'cd /; echo; "$@" --version || exit 127; exec "$@" --agent'
    "'"
)
_SETTINGS = (
    "ServerAliveInterval=15",
    "ServerAliveCountMax=4",
    "ConnectTimeout=20",
    "RemoteCommand=none",
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
)
_VERSION = re.compile(rb"kernellab (\S+)\r?\n")
_SSH_FAILED = 255
_MOST_LINES = 1000
_PARTING_SECONDS = 5
_one_prompt_at_a_time = threading.Lock()


class SshLink:
    label = ""

    def __init__(self, address: Address) -> None:
        self._address, self._host = address, str(address.host)
        self._process: subprocess.Popen[bytes] | None = None
        self._said: IO[bytes] | None = None
        self._was_connected = False
        self._stopped = threading.Event()

    def connect(self) -> None:
        """The first failure is final, unless it has been connected before."""
        deadline, pause = time.monotonic() + RECONNECT_SECONDS, 0.25
        while not self._stopped.is_set():
            try:
                with _one_prompt_at_a_time:
                    self._start()
            except Lost as lost:
                if not self._was_connected or time.monotonic() + pause > deadline:
                    raise UsageError(f"Cannot reach {self._host}. {lost}") from None
                self._stopped.wait(pause)
                pause = min(2 * pause, 5)
            else:
                self._was_connected = True
                return
        raise UsageError("The run was stopped.")

    def ask(self, message: bytes) -> bytes:
        requests, replies = self._streams()
        try:
            messages.send(requests, message)
            return messages.receive(replies)
        except (EOFError, OSError, ValueError):
            raise Lost(f"The connection to {self._host} was lost. {self._end()}".strip()) from None

    def stop(self) -> None:
        self._stopped.set()
        if process := self._process:
            process.terminate()

    def close(self) -> None:
        self._end()

    def _start(self) -> None:
        if not (ssh := shutil.which("ssh")):
            raise UsageError("There is no ssh on the PATH. Install it: apt install openssh-client")
        _, _, port, user, environment = self._address
        command = [ssh, "-T", *(f"-o{setting}" for setting in _SETTINGS)]
        command += [*(["-p", str(port)] if port else ()), *(["-l", user] if user else ())]
        self._said = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = process = subprocess.Popen(
            [*command, "--", self._host, _COMMAND],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._said,
        )
        requests, replies = self._streams()
        with contextlib.suppress(OSError):
            requests.write(environment.encode() + b"\n")
            requests.flush()
        python = shlex.quote(f"{environment}/bin/python") if environment else "python3"
        for _ in range(_MOST_LINES):  # The login's own files may print first.
            if not (line := replies.readline(1 << 16)):
                break
            if found := _VERSION.fullmatch(line):
                require_version(found[1].decode(errors="replace"), self._host, f"{python} -m pip")
                return
        said = self._end()
        if process.returncode == _SSH_FAILED or process.returncode < 0:
            raise Lost(f"{said}\nThe lab gets in wherever plain `ssh {self._host}` does.".strip())
        raise UsageError(
            f"kernellab does not start on {self._host}. {said}\n"
            f"Run there: {installing(f'{python} -m pip')}\n"
            f"Or name the environment that has it: --on ssh://{self._host}/~/.venv"
        )

    def _streams(self) -> tuple[IO[bytes], IO[bytes]]:
        assert self._process
        assert self._process.stdin
        assert self._process.stdout
        return self._process.stdin, self._process.stdout

    def _end(self) -> str:
        """Returns the last that ssh or the other machine said."""
        if not self._process or not self._said:
            return ""
        for stream in self._streams():
            with contextlib.suppress(OSError):
                stream.close()
        process, self._process = self._process, None
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_PARTING_SECONDS)
        process.kill()
        process.wait()
        with self._said as said:
            said.seek(max(said.seek(0, 2) - 2000, 0))
            lines = said.read().decode(errors="replace").splitlines()
        return "\n".join(line.strip() for line in lines[-3:] if line.isprintable()).strip()
