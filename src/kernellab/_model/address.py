"""Where `--on` says to run."""

import re
from typing import Literal, NamedTuple
from urllib.parse import unquote

from kernellab._model.errors import UsageError

_URL = re.compile(
    r"(?P<scheme>ssh|ray)://(?:(?P<user>\w[\w.@+-]*)@)?"
    r"(?P<host>\w[\w.-]*|\[[0-9a-f:.]+\])(?::(?P<port>[0-9]{1,5}))?(?P<path>/.*)?",
    re.IGNORECASE | re.ASCII,
)


class Address(NamedTuple):
    """`environment` is the folder of a Python environment: absolute, or else in the home folder."""

    scheme: Literal["ssh", "ray"]
    host: str | None = None
    port: int | None = None
    user: str | None = None
    environment: str = ""


def read_address(text: str) -> Address:
    if text.lower() == "ray":
        return Address("ray")
    if found := _URL.fullmatch(text):
        port, path = int(found["port"]) if found["port"] else None, unquote(found["path"] or "")
        host, environment = found["host"].strip("[]"), path.removeprefix("/~/").rstrip("/")
        if (port is None or 0 < port < 1 << 16) and environment.isprintable():
            if found["scheme"].lower() == "ssh":
                return Address("ssh", host, port, found["user"], environment)
            if not found["user"] and not environment:
                return Address("ray", host, port)
    guess = f" Did you mean ssh://{text}?" if _URL.fullmatch(f"ssh://{text}") else ""
    raise UsageError(
        f"Cannot run on {text!r}. Write ssh://[user@]host[:port], ray, or ray://host:port.{guess}"
    )
