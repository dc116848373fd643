"""Other libraries' private names are listed in `_libraries`, exist, and are used nowhere else."""

import ast
import importlib
import importlib.util
import multiprocessing
import pkgutil
import re
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

import kernellab as kl
from kernellab import _libraries
from kernellab._libraries import Library, Name

SOURCE = Path(kl.__file__).parent
LIBRARIES = [module.name for module in pkgutil.iter_modules(_libraries.__path__)]

ROOTS = ("torch", "triton", "cuda", "ray", "pyopencl", "vulkan", "cupti", "nvmath", "pynvml")
ROOTS += ("cutlass", "tilelang", "helion")
LANGUAGES = ("cute", "tilelang", "helion")
# Triton's own tutorials ask `triton.runtime.driver`, and so do the bundled kernels.
UNDOCUMENTED = re.compile(r"triton\.(runtime(?!\.driver\.active|\.driver$|$)|compiler|backends)\b")
OF_PYTHON = {
    "_asdict",
    "_option_string_actions",
    "_exit",
    "_getframe",
    "_replace",
    "_path",
    "_actions",
    "_action_groups",
    "_ActionsContainer",
}


def names_of(library):
    members = vars(importlib.import_module(f"kernellab._libraries.{library}")).values()
    flat = (each for member in members for each in (member if type(member) is list else [member]))
    return [each for each in flat if isinstance(each, Name)]


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_installed_library_has_every_name_that_its_release_should(library, require):
    names = names_of(library)
    require(importlib.util.find_spec(names[0].library.module), library)
    if library in LANGUAGES:  # Importing one changes torch, so a fork does it.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as fork:
            list(fork.map(Name.exists, names))
    else:
        for name in names:
            name.exists()


@pytest.mark.parametrize(
    "path", ["json:gone", "json.gone:x", "json:Gone.x", "json:JSONDecoder.__call__", "json:loads.x"]
)
def test_a_missing_name_is_an_error_unless_the_release_may_lack_it(path):
    name = Name(Library("JSON", "json", "1.0 to 1.9"), path)
    said = rf"JSON 2\.0\.9 has no {path.replace(':', '.')}, .* install JSON 1\.0 to 1\.9\."
    for use in (name, name.get, name.exists, lambda: name.patched(1), lambda: name.of(1)):
        with pytest.raises(kl.UsageError, match=said):
            use()
    assert not replace(name, since=(2, 1)).exists()
    assert not replace(name, before=(2, 0)).exists()


def test_without_one_of_the_interpreters_names_only_tritons_kernels_are_refused(cli_after):
    prelude = """
        from kernellab._libraries import triton
        triton.create_dot = triton.Name(triton.TRITON, "triton.runtime.interpreter:gone")
    """
    words = ["check", "add", "triton", "torch", "--case", "n=9", "--device", "cpu"]
    done = cli_after(prelude, *words, "--json", "out.json")
    refused, right = kl.load("out.json").runs
    assert (refused.verdict, right.verdict, done.returncode) == ("unsupported", "right", 3)
    assert re.search(r"Triton 3\.\S+ has no triton\.runtime\.interpreter\.gone", refused.reason)


def test_listing_the_names_imports_no_library(python):
    imports = "; ".join(f"import kernellab._libraries.{library}" for library in LIBRARIES)
    absent = f"absent = {set(ROOTS)} - sys.modules.keys()"  # A .pth file may import one.
    done = python("-c", f"import sys; {absent}; {imports}; print(absent & sys.modules.keys())")
    assert done.stdout == "set()\n", done.stderr


def is_private(word):
    return bool(re.fullmatch(r"_(?!_)\w+", word))


def defined_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("self", "cls"):
            yield node.attr


def private_uses(tree, own, listed):
    """An object's type is not known, so any private attribute counts that is not among `own`."""
    for node in ast.walk(tree):
        paths, words = [], []
        if isinstance(node, ast.Import):
            paths = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            paths = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute):
            paths = [ast.unparse(node)]
            words = [node.attr] if is_private(node.attr) and node.attr not in own else []
        elif isinstance(node, ast.Constant) and re.fullmatch(r"[\w.]+", str(node.value)):
            paths = [str(node.value)]
            words = listed & {node.value}
        elif isinstance(node, ast.ClassDef) and node.bases:
            words = listed & {each.name for each in node.body if isinstance(each, ast.FunctionDef)}
        for path in paths:
            root, *parts = path.split(".")
            if root in ROOTS and (any(map(is_private, parts)) or UNDOCUMENTED.match(path)):
                yield node.lineno, path
        yield from ((node.lineno, word) for word in words)


def test_no_other_module_uses_a_private_name():
    trees = {
        path.relative_to(SOURCE): ast.parse(path.read_bytes())
        for path in SOURCE.rglob("*.py")
        if path.parent.name != "_libraries"
    }
    own = OF_PYTHON.union(*map(defined_in, trees.values()))
    paths = (name.path for library in LIBRARIES for name in names_of(library))
    listed = set(filter(is_private, re.split("[.:]", ".".join(paths))))
    found = {
        f"{path}:{line}: {use}"
        for path, tree in trees.items()
        for line, use in private_uses(tree, own, listed)
    }
    assert not found, "List these in _libraries:\n" + "\n".join(sorted(found))


@pytest.mark.parametrize(
    "line",
    [
        "from torch.utils._pytree import tree_map",
        "from triton.runtime import interpreter",
        "import ray._private.node",
        "tensor._version",
        "sys.modules.get('torch._dynamo')",
        "getattr(kernel, '_listed')",
        "class Mode(Base):\n  def _listed(self): ...",
    ],
)
def test_each_way_to_use_a_private_name_is_seen(line):
    assert list(private_uses(ast.parse(line), own=set(), listed={"_listed"}))
