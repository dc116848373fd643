"""config.yaml: what a project runs, on which sizes, and for which GPU."""

import difflib
import functools
import itertools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernellab._formats.lab_project.document import Node, read_document
from kernellab._model.binary import target_named
from kernellab._model.cases import MAX_CASES, Point, expand_cases, read_sizes
from kernellab._model.dtypes import dtype_name
from kernellab._model.errors import suggest
from kernellab._model.options import MAX_ROUNDS
from kernellab._model.problem import PRECISIONS

FILENAME = "config.yaml"
MODES = ("native", "compile_only")
_MOST_SOURCES = 500

Reader = Callable[[Node], Any]


@dataclass(frozen=True)
class Hardware:
    hardware_mode: str = "native"
    target_sm: str | None = None
    """As a target's name, such as "sm_100"."""
    ptxas_path: str | None = None
    cuobjdump_path: str | None = None
    nvdisasm_path: str | None = None


@dataclass(frozen=True)
class Section:
    """`tests`, `benchmarks`, or one kernel's `tests_NAME`. With no `backends`, all take part."""

    enabled: bool = True
    backends: list[str] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    warmup_iterations: int | None = None
    benchmark_iterations: int | None = None
    dtypes: list[str] = field(default_factory=list)
    name_filter: str | None = None
    metrics: list[str] = field(default_factory=list)
    m: list[int] = field(default_factory=list)
    n: list[int] = field(default_factory=list)
    k: list[int] = field(default_factory=list)

    @property
    def cases(self) -> list[Point]:
        """Every combination of M, N and K."""
        axes = {axis: sizes for axis in "mnk" if (sizes := getattr(self, axis))}
        return expand_cases(axes or None)


@dataclass(frozen=True)
class SassAnalysis:
    enabled: bool = True
    compare_pairs: list[tuple[str, str]] = field(default_factory=lambda: [("triton", "cutile")])
    save_artifacts: bool = True


@dataclass(frozen=True)
class KernelEntry:
    enabled: bool = True
    backends: list[str] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    problem: str | None = None
    precision: str | None = None
    compile_dims: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class ProjectConfig:
    """`raw` is what the project's classes are given: the whole file, with its values tidied."""

    path: Path
    raw: dict[str, Any]
    kernels: dict[str, KernelEntry]
    hardware: Hardware
    sections: dict[str, Section]
    sass_analysis: SassAnalysis
    idle_keys: list[str]
    """Those that neither the lab nor the project's own code reads."""

    def key_of(self, kind: str, kernel: str = "") -> str:
        """`kind` is "tests" or "benchmarks"."""
        return own if (own := f"{kind}_{kernel}") in self.sections else kind

    def section(self, kind: str, kernel: str = "") -> Section:
        return self.sections[self.key_of(kind, kernel)]

    @property
    def outputs(self) -> Path:
        return self.root / Path(self.raw.get("output_dir", "outputs")).expanduser()

    @property
    def root(self) -> Path:
        return self.path.parent

    def has_classes(self, kernel: str) -> bool:
        return not self.kernels[kernel].problem and kernel in _folders(self.root)


def split_reference(reference: str) -> tuple[Path, str | None] | None:
    """The config.yaml that PROBLEM names and, after a colon, one of its kernels."""
    place, _, kernel = reference.rpartition(":")
    for text, name in ((reference, None), (place, kernel)):
        path = Path(text).expanduser()
        if path.suffix.lower() in (".yaml", ".yml"):
            return path, name
        if text and len(text) < 256 and (path / FILENAME).is_file():
            return path / FILENAME, name
    return None


def read_config(path: Path, *, needs_kernels: bool = True) -> ProjectConfig:
    path = path.absolute()
    document = read_document(path)
    if path.name == "task.yml" and (not document.value or "files" in document.entries()):
        document.fail("as a GPU MODE task, it must list the source @SUBMISSION@ under `files`.")
    own_keys = functools.cache(lambda: _strings_in_sources(path.parent))

    idle_keys: list[str] = []

    def section(node: Node, readers: Mapping[str, Reader], is_open: bool = False) -> dict[str, Any]:
        """Keys of the project's own are kept: in a kernel, and where its code reads them."""
        values: dict[str, Any] = {}
        for written, item in node.entries().items():
            key = re.sub(r"[-\s]+", "_", written.lower())
            if key in values:
                item.fail("it is set twice. Keep one.")
            if key in readers:
                values |= {} if item.value is None else {key: readers[key](item)}
                continue
            is_near = difflib.get_close_matches(key, readers, cutoff=0.75)
            if (is_near or not is_open) and written not in own_keys():
                item.fail(f"there is no such key. {suggest(key, readers)}")
            values[written] = item.plain()
            idle_keys.extend([] if written in own_keys() else [item.path])
        return values

    def kernels(node: Node) -> dict[str, Any]:
        if isinstance(node.value, list):
            return {item.text(): {} for item in node.items()}
        return {name: section(item, _KERNEL, True) for name, item in node.entries().items()}

    names = [*_folders(path.parent), *_kernel_names(document)]
    keys = {f"{kind}{own}": kind for kind in _KINDS for own in ("", *(f"_{n}" for n in names))}
    known = _SECTIONS | {key.lower(): _SECTIONS[kind] for key, kind in keys.items()}
    readers = {name: functools.partial(section, readers=own) for name, own in known.items()}
    raw = section(document, {**readers, "kernels": kernels, "output_dir": Node.text})
    sections = {
        key: Section(**_known(raw.get(key.lower(), {}), _SECTIONS[kind]))
        for key, kind in keys.items()
        if key == kind or key.lower() in raw
    }
    for key in sections:  # The project's own code looks them up in capitals.
        own = raw.get(key.lower(), {})
        own |= {axis.upper(): own.pop(axis) for axis in "mnk" if axis in own}
    listed = raw.get("kernels") or {name: {} for name in _folders(path.parent)}
    if needs_kernels and not listed:
        document.fail("it names no kernel, and kernels/ has none. Add `kernels: {add: {}}`.")
    hardware = _known(raw.get("hardware", {}), _SECTIONS["hardware"])
    if target := hardware.get("target_sm"):
        raw["hardware"]["target_sm"] = target_named(target).sm
    return ProjectConfig(
        path,
        raw,
        {name: KernelEntry(**_known(entry, _KERNEL)) for name, entry in listed.items()},
        Hardware(**hardware),
        sections,
        SassAnalysis(**_known(raw.get("sass_analysis", {}), _SECTIONS["sass_analysis"])),
        idle_keys,
    )


def _kernel_names(document: Node) -> list[str]:
    listed = next((n for key, n in document.entries().items() if key.lower() == "kernels"), None)
    if listed and isinstance(listed.value, list):
        return [item.text() for item in listed.items()]
    return list(listed.entries()) if listed else []


def _known(values: dict[str, Any], readers: Mapping[str, Reader]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key in readers}


def _folders(root: Path) -> list[str]:
    return sorted(path.parent.name for path in root.glob("kernels/*/__init__.py"))


def _strings_in_sources(root: Path) -> set[str]:
    files = itertools.chain(root.glob("*.py"), root.glob("[!.]*/*.py"), root.glob("kernels/*/*.py"))
    texts = (f.read_text(errors="replace") for f in itertools.islice(files, _MOST_SOURCES))
    return {key for text in texts for key in re.findall(r"(?:\[|get\()\s*['\"](\w+)['\"]", text)}


def _choice(choices: tuple[str, ...]) -> Reader:
    def read(node: Node) -> str:
        if (word := re.sub(r"[-\s]+", "_", node.text().lower())) not in choices:
            node.fail(f"'{node.value}' is not known. {suggest(word, choices)}")
        return word

    return read


def _count(least: int) -> Reader:
    def read(node: Node) -> int:
        text = node.text().removesuffix(".0")
        if not re.fullmatch(r"\+?[0-9]{1,9}", text) or not least <= int(text) <= MAX_ROUNDS:
            node.fail(f"write a whole number from {least} to {MAX_ROUNDS:,}, not '{node.value}'.")
        return int(text)

    return read


def _sizes(node: Node) -> list[int]:
    sizes: list[int] = []
    for item in node.items():
        sizes += item.read(read_sizes)
        if len(sizes) > MAX_CASES:
            node.fail(f"there are more than {MAX_CASES:,}. Take larger steps.")
    return sizes


def _names(node: Node) -> list[str]:
    return [item.text().lower() for item in node.items()]


def _pairs(node: Node) -> list[tuple[str, str]]:
    is_nested = any(isinstance(item.value, list) for item in node.items())
    pairs = [_names(item) for item in (node.items() if is_nested else [node])]
    if any(len(pair) not in (0, 2) for pair in pairs):
        node.fail("write pairs of backends, such as [[triton, cutile]].")
    return [(pair[0], pair[1]) for pair in pairs if pair]


def _dtypes(node: Node) -> list[str]:
    """They stay as written, since the project's classes read them too."""
    for item in node.items():
        item.read(dtype_name)
    return [item.text() for item in node.items()]


def _three_sizes(node: Node) -> list[int]:
    if len(sizes := _sizes(node)) != 3:
        node.fail("write M, N and K, such as [4096, 4096, 128].")
    return sizes


_KINDS = ("tests", "benchmarks")
_CHOICES: dict[str, Reader] = {"enabled": Node.switch, "backends": _names, "sizes": _sizes}
_CASES: dict[str, Reader] = {**_CHOICES, "dtypes": _dtypes, **dict.fromkeys("mnk", _sizes)}
_KERNEL: dict[str, Reader] = {
    **_CHOICES,
    "problem": Node.text,
    "precision": _choice(PRECISIONS),
    "compile_dims": _three_sizes,
}
_SECTIONS: dict[str, dict[str, Reader]] = {
    "hardware": {
        "hardware_mode": _choice(MODES),
        "target_sm": lambda node: node.read(target_named).name,
        **dict.fromkeys(("ptxas_path", "cuobjdump_path", "nvdisasm_path"), Node.text),
    },
    "tests": {**_CASES, "name_filter": Node.text},
    "benchmarks": {
        **_CASES,
        "warmup_iterations": _count(0),
        "benchmark_iterations": _count(1),
        "metrics": _names,
    },
    "sass_analysis": {
        "enabled": Node.switch,
        "compare_pairs": _pairs,
        "save_artifacts": Node.switch,
    },
}
