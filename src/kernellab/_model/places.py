"""Telling users' code from libraries', and saying where in it an exception arose."""

import functools
import re
import sys
import sysconfig
import traceback
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_LONGEST_MESSAGE = 1500


@functools.cache
def is_users_file(filename: str) -> bool:
    path = Path(filename)
    if filename.startswith(("<frozen", "<string>")) or {"site-packages", "dist-packages"} & set(
        path.parts
    ):
        return False
    homes = [_PACKAGE, Path(sysconfig.get_path("stdlib")), Path(sys.base_prefix) / "lib"]
    if any(path.is_relative_to(home) for home in homes):
        return False
    on_path = (folder for folder in path.parents if str(folder) in sys.path)
    return not any(path.relative_to(at).parts[0] in _installed(at) for at in on_path)


@functools.cache
def _installed(folder: Path) -> set[str]:
    """The packages that `pip install --target` has put there."""
    records = (file.read_text(errors="replace") for file in folder.glob("*.dist-info/RECORD"))
    return {re.split("[/,]", line)[0] for record in records for line in record.splitlines()}


def users_frame(error: BaseException) -> traceback.FrameSummary | None:
    frames = traceback.extract_tb(error.__traceback__)
    return next((f for f in reversed(frames) if is_users_file(f.filename)), None)


def short_path(filename: str) -> str:
    path = Path(filename)
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def describe_error(error: BaseException) -> str:
    """The exception, and the user's line that led to it, with no traceback."""
    if isinstance(error, SyntaxError) and error.filename:
        place = f"{short_path(error.filename)}:{error.lineno}: {(error.text or '').strip()}"
        return f"{type(error).__name__}: {error.msg}\nat {place}"
    message = str(error).strip()
    if isinstance(error, SystemExit):
        text = f"It called sys.exit({message})."
    elif message.startswith("CUDA error"):  # torch adds a page of general advice.
        text = message.splitlines()[0]
    else:
        text = f"{type(error).__name__}: {message}".removesuffix(": ")
    if len(text) > _LONGEST_MESSAGE:
        text = f"{text[: _LONGEST_MESSAGE // 2]} ... {text[-_LONGEST_MESSAGE // 2 :]}"
    if frame := users_frame(error):
        text += f"\nat {short_path(frame.filename)}:{frame.lineno}: {frame.line}".removesuffix(": ")
    return text
