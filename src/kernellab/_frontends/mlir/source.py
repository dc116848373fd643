"""What an MLIR file says of its kernel: the parameters, their slots, and who launches it."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path

from kernellab._files.reading import read_text
from kernellab._frontends.mlir import generic
from kernellab._frontends.mlir.generic import Operation
from kernellab._frontends.mlir.tools import run_tool
from kernellab._model.binary import Extent
from kernellab._model.errors import Unsupported, UsageError, suggest

MAX_SOURCE_BYTES = 16 << 20
SLOT_ATTRIBUTE = "spirv.interface_var_abi"
GENERIC = ["--mlir-print-op-generic", "--mlir-print-local-scope", "--mlir-print-debuginfo"]
_MEMREF = re.compile(r"memref<((?:(?:\d+|\?)x)*)(?:vector<(\d+)x(\w+)>|(\w+))(, .*)?>")


@dataclass(frozen=True)
class Parameter:
    """
    Attributes:
        shape: A memref's, with None for `?`; None for a scalar.
        element: The type of a number, such as "f32"; an element is a vector of `lanes` of them.
        slot: The one that the file gives it.
        storage: The storage class that the file gives a scalar.
    """

    name: str
    type: str
    shape: tuple[int | None, ...] | None
    element: str
    lanes: int = 1
    slot: tuple[int, int] | None = None
    storage: str = "StorageBuffer"


@dataclass(frozen=True, eq=False)
class Source:
    """
    Attributes:
        module: The gpu.module that holds the `function`.
        target: The spirv.target_env that holds for it, if the file states one.
        launches: Each gpu.launch_func of it, after the host's function that it is in.
    """

    path: Path
    text: str
    name: str
    module: Operation
    function: Operation
    target: str | None
    parameters: tuple[Parameter, ...]
    block: Extent | None
    launches: tuple[tuple[Operation, Operation], ...]

    def name_at(self, located: str) -> str | None:
        return _name_at(self.text, located)


def read_source(path: Path, name: str | None) -> Source:
    return _parse(path, read_text(path, MAX_SOURCE_BYTES, "replace"), name)


@functools.lru_cache(maxsize=64)
def _parse(path: Path, text: str, name: str | None) -> Source:
    printed = run_tool("mlir-opt", ["--lower-affine", *GENERIC], text, path, text)
    root = generic.parse(printed.decode(errors="replace"))
    kernels = {
        (_symbol(module), _symbol(function)): (module, function)
        for module in root.walk()
        for function in module.children
        if module.name == "gpu.module" and is_kernel(function)
    }
    key = _choose(path, list(kernels), name)
    module, function = kernels[key]
    holders = [outer for outer in root.walk() if outer.name == "builtin.module" or outer is module]
    targets = [o.attribute("spirv.target_env") for o in holders if module in list(o.walk())]
    launches = [
        (host, launch)
        for host in root.walk()
        if host.name == "func.func"
        for launch in host.walk()
        if launch.name == "gpu.launch_func"
        and (launch.attribute("kernel") or "").replace('"', "") == f"@{key[0]}::@{key[1]}"
    ]
    return Source(
        path,
        text,
        key[1],
        module,
        function,
        next(filter(None, reversed(targets)), None),
        _parameters(path, text, function),
        _block(function),
        tuple(launches),
    )


def is_kernel(operation: Operation) -> bool:
    marks = (operation.attribute(name) for name in ("gpu.kernel", "kernel"))
    return operation.name == "gpu.func" and any(mark is not None for mark in marks)


def _symbol(operation: Operation) -> str:
    return (operation.attribute("sym_name") or "").strip('"')


def _choose(path: Path, kernels: list[tuple[str, str]], name: str | None) -> tuple[str, str]:
    if not kernels:
        raise UsageError(f"{path} has no gpu.func that is marked `kernel`, inside a gpu.module.")
    names = [function for _, function in kernels]
    names = names if len(set(names)) == len(names) else ["::".join(key) for key in kernels]
    wanted = name and name.replace("@", "")
    fitting = [key for key in kernels if wanted in (None, key[1], "::".join(key))]
    if not fitting:
        raise UsageError(f"{path} has no kernel '{name}'. {suggest(str(name), names)}")
    if len(fitting) > 1:
        raise UsageError(f"{path} has several kernels: {', '.join(names)}. Name one with --kernel.")
    return fitting[0]


def _name_at(text: str, located: str) -> str | None:
    """The name that the user gave a value, which mlir-opt does not keep."""
    if not (place := re.search(r'loc\("<stdin>":(\d+):(\d+)\)$', located)):
        return None
    line = "".join(text.split("\n")[int(place[1]) - 1 : int(place[1])]).encode()
    before, after = line[: int(place[2]) - 1], line[int(place[2]) - 1 :]
    found = re.match(rb"%([\w.$-]+)", after) or re.search(rb"%([\w.$-]+)\s*=\s*$", before)
    return found[1].decode() if found else None


def attributes_of_arguments(function: Operation) -> list[dict[str, str]]:
    """One for each parameter. The block's further arguments are its workgroup memory."""
    count = len(generic.split(generic.enclosed(function.attribute("function_type") or "()", 0)))
    listed = generic.split((function.attribute("arg_attrs") or "[]")[1:-1]) or ["{}"] * count
    return [generic.entries(item[1:-1]) for item in listed]


def _parameters(path: Path, text: str, function: Operation) -> tuple[Parameter, ...]:
    parameters = []
    pairs = zip(function.arguments, attributes_of_arguments(function), strict=False)
    for index, ((_, located), attributes) in enumerate(pairs):
        name, type_ = _name_at(text, located) or f"arg{index}", located.partition(" loc(")[0]
        stated = re.search(r"\((\d+), (\d+)\)(?:, (\w+))?", attributes.get(SLOT_ATTRIBUTE, ""))
        slot = (int(stated[1]), int(stated[2])) if stated else None
        storage = (stated and stated[3]) or "StorageBuffer"
        if (memref := _MEMREF.fullmatch(type_)) and not re.search("strided|affine_map", type_):
            shape = tuple(None if n == "?" else int(n) for n in memref[1].split("x")[:-1])
            element, lanes = memref[3] or memref[4], int(memref[2] or 1)
            parameters.append(Parameter(name, type_, shape, element, lanes, slot))
        elif re.fullmatch(r"index|[su]?i\d+|f\d+", type_):
            parameters.append(Parameter(name, type_, None, type_, 1, slot, storage))
        else:
            raise Unsupported(
                f"%{name} in {path} is a {type_}. "
                "The lab passes numbers, and memrefs with no layout."
            )
    return tuple(parameters)


def _block(function: Operation) -> Extent | None:
    abi = function.attribute("spirv.entry_point_abi") or ""
    stated = re.search(r"workgroup_size = \[(.*?)\]", abi)
    known = re.search(r"i32: (.*)>", function.attribute("known_block_size") or "")
    if not (found := stated or known):
        return None
    x, y, z = [*map(int, re.findall(r"\d+", found[1])), 1, 1, 1][:3]
    return x, y, z
