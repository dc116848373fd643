"""Finding and calling mlir-opt and mlir-translate."""

import functools
import os
import re
import shutil
import subprocess
from pathlib import Path

from kernellab._binaries.launch_log import CompileError
from kernellab._model.errors import NotInstalled
from kernellab._toolchains.cache import cached, digest
from kernellab._toolchains.portable import portable
from kernellab._toolchains.programs import identity

INSTALL = "apt-get install mlir-22-tools, or: micromamba install -c conda-forge mlir"
_SHOWN_LINES = 6


@functools.cache
def _find(path: str) -> dict[str, str]:
    """Debian gives each release's tools a suffix. Those with none come first, then the newest."""
    found = (p.name for folder in path.split(os.pathsep) for p in Path(folder).glob("mlir-opt-*"))
    releases = {int(name[9:]) for name in found if name[9:].isdecimal()}
    for suffix in ("", *(f"-{release}" for release in sorted(releases, reverse=True))):
        tools = {
            n: shutil.which(n + suffix, path=path) or "" for n in ("mlir-opt", "mlir-translate")
        }
        if all(tools.values()):
            return tools
    raise NotInstalled(f"mlir-opt and mlir-translate are missing. Install them: {INSTALL}")


def find_tool(name: str) -> str:
    return _find(os.pathsep.join(os.get_exec_path()))[name]


def run_tool(name: str, flags: list[str], text: str, path: Path, source: str) -> bytes:
    """`text` was made from `source`, the content of `path`, which its locations refer to."""
    recipe = digest(name, flags, text)
    return portable(path, recipe, lambda: _run(name, flags, text, path, source))["output"]


def _run(name: str, flags: list[str], text: str, path: Path, source: str) -> dict[str, bytes]:
    tool = find_tool(name)

    def build() -> dict[str, bytes]:
        done = subprocess.run([tool, *flags], input=text.encode(), capture_output=True)
        if done.returncode:
            said = done.stderr.decode(errors="replace")
            raise CompileError(_explained(said or f"{name} failed.", path, source))
        return {"output": done.stdout}

    return cached(digest(identity(Path(tool)), flags, text), build)


def _explained(said: str, path: Path, source: str) -> str:
    """The first error, with the user's own line."""
    if not (found := re.search(r"<stdin>:(\d+):(\d+): error: (.*)", said)):
        return f"{path}: " + "\n".join(said.splitlines()[:_SHOWN_LINES])
    line = "".join(source.split("\n")[int(found[1]) - 1 : int(found[1])])
    return f"{path}:{found[1]}:{found[2]}: {found[3][:500]}\n  {line.strip()[:200]}"
