"""A new project: a problem, a kernel and a test that work as they are."""

import keyword
import re
import string
from pathlib import Path

from kernellab._files.writing import StrPath, require_writable, whole_folder
from kernellab._model.errors import UsageError

_TEMPLATES = Path(__file__).with_name("templates")
_FILES = {
    "config.yaml": "config.yaml.in",
    "problem.py": "problem.py.in",
    "kernel.py": "kernel.py.in",
    "tests/test_$name.py": "test.py.in",
    ".gitignore": "gitignore.in",
}


def start_project(folder: StrPath) -> list[Path]:
    """The folder appears whole or not at all."""
    if folder == "":
        raise UsageError("The name is empty. Take one such as my_kernel, or . for this folder.")
    root = Path(folder).expanduser().absolute()
    name = re.sub(r"[-. ]", "_", root.name)
    if not re.fullmatch(r"[A-Za-z]\w{0,99}", name, re.ASCII) or keyword.iskeyword(name):
        raise UsageError(f"'{root.name}' cannot name a problem. Take a name such as my_kernel.")
    if root.exists() and (not root.is_dir() or any(root.iterdir())):
        raise UsageError(f"{folder} exists. Choose another name.")
    require_writable(root / "config.yaml")
    paths = [Path(string.Template(file).substitute(name=name)) for file in _FILES]
    with whole_folder(folder) as draft:
        for path, template in zip(paths, _FILES.values(), strict=True):
            (draft / path).parent.mkdir(parents=True, exist_ok=True)
            text = string.Template((_TEMPLATES / template).read_text()).substitute(name=name)
            (draft / path).write_text(text)
    return [Path(folder) / path for path in paths]
