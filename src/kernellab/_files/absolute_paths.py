"""Absolute paths in the text of sources and commands, and leading them into a snapshot."""

import os
import re
from collections.abc import Callable

from kernellab._files.dependency_scan import C_FAMILY
from kernellab._files.snapshot_paths import in_snapshot
from kernellab._files.tracebacks import is_users_file
from kernellab._model.snapshot import Snapshot

ABSOLUTE_PATH = re.compile(
    r"""(?:(?<![\w./-])|(?<=-[IL])|(?<=-isystem)|(?<=-iquote)|(?<=-include))/[^\s:;,'"<>\\]*"""
)
# In Python it is within a string, where its quotes may be escaped.
_DIRECTIVE = re.compile(
    r"""(#[ \t]*(?:include|define[ \t]+\w+)[ \t]*\\?["<])(/[^">\\\n]+)(\\?[">])"""
)
_IN_A_SCRIPT = re.compile(r"""(?<=["'])/[^"'\n:;]+(?=["'])|(?<![)}])""" + ABSOLUTE_PATH.pattern)
_SCRIPTS = ("makefile", ".mk", "cmakelists.txt", ".cmake", ".ninja", "meson.build", ".sh")


def copy_of(snapshot: Snapshot, path: str) -> str | None:
    """A virtual environment may lie in the work tree, and is no part of it."""
    copy = in_snapshot(snapshot, path)
    return copy if copy and is_users_file(os.path.realpath(path)) else None


def relocated(name: str, content: bytes, snapshot: Snapshot, has: Callable[[str], bool]) -> bytes:
    """What the snapshot holds for a file, since compilers and build tools run out of sight.

    `has` says whether it will hold a copy. A revision has no other files in the work tree, and
    the copy of a watch shares all others with today's.
    """

    def in_directive(found: re.Match[str]) -> str:
        if not (copy := copy_of(snapshot, found[2])):
            return found[0]
        is_macro = "define" in found[1]
        if has(copy) or (snapshot.commit and is_macro and copy.lower().endswith(C_FAMILY)):
            return f"{found[1]}{copy}{found[3]}"
        if is_macro or not snapshot.commit:
            return found[0]
        return f"#error {found[2]} is not in this revision. Commit it, or move it out of the tree."

    def in_script(found: re.Match[str]) -> str:
        path = found[0].rstrip(")")
        copy = copy_of(snapshot, path)
        if not copy or not (snapshot.commit or has(copy)):
            return found[0]
        return copy + "/" * path.endswith("/") + found[0][len(path) :]

    if name.lower().endswith((".py", *C_FAMILY)):
        return os.fsencode(_DIRECTIVE.sub(in_directive, os.fsdecode(content)))
    if name.lower().endswith(_SCRIPTS):
        return os.fsencode(_IN_A_SCRIPT.sub(in_script, os.fsdecode(content)))
    return content
