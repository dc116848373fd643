"""Notes what a run of exocc reads. A copy is its `sitecustomize`, so it imports nothing of ours."""

import contextlib
import importlib
import json
import os
import sys
from typing import Any

LOG = "reads.jsonl"


def _is_asked_by_user(through_packages: bool = False) -> bool:
    """What a package reads for itself, as it is imported or for exocc, is not the user's."""
    frame: Any = sys._getframe()
    while (frame := frame.f_back) and frame.f_back:  # The outermost is exocc's own.
        file = frame.f_code.co_filename
        is_copying = frame.f_code is type(os.environ).copy.__code__
        if through_packages and "-packages" in file:
            continue
        if is_copying or "-packages" in file or "<frozen importlib" in file:
            return False
        if not file.startswith(("<frozen", os.path.dirname(os.__file__), __file__)):
            return True
    return False


def _install(folder: str) -> None:
    log = os.open(os.path.join(folder, LOG), os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def note(kind: str, name: str) -> None:
        os.write(log, f"{json.dumps([kind, name])}\n".encode())

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        is_listing = event in ("os.listdir", "os.scandir") and _is_asked_by_user()
        is_opening = event == "open" and _is_asked_by_user(through_packages=True)
        if (is_opening or is_listing) and not isinstance(arguments[0], int):
            writes = not is_listing and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            note("written" if writes else "read", os.path.abspath(os.fsdecode(arguments[0] or ".")))

    def variable(environ: Any, name: str) -> Any:
        if isinstance(name, str) and _is_asked_by_user():
            note("variable", name)
        return lookup(environ, name)

    lookup: Any = type(os.environ).__getitem__
    setattr(type(os.environ), "__getitem__", variable)  # noqa: B010
    sys.addaudithook(hook)


if __name__ == "sitecustomize":
    _install(_folder := os.path.dirname(__file__))
    # The installation may have one of its own.
    sys.path.remove(_folder)
    _own = sys.modules.pop(__name__)
    with contextlib.suppress(ImportError):
        importlib.import_module(__name__)
    sys.modules[__name__] = _own
