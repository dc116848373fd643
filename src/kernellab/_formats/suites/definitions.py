"""The files of SOL-ExecBench and flashinfer-bench: definitions, workloads and solutions."""

import ast
import graphlib
import re
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, TypeVar, get_type_hints

import msgspec
from msgspec import Meta, Struct, field
from msgspec.structs import replace

from kernellab._files.reading import Pairs, parse_json, read_text
from kernellab._formats.suites.kinds import MAX_FILE_BYTES
from kernellab._model.cases import MAX_CASES
from kernellab._model.errors import UsageError, suggest
from kernellab._model.formula import Formula

T = TypeVar("T")
Length = Annotated[int, Meta(ge=0)]
Bound = Annotated[float, Meta(ge=0)]


class Axis(Struct, frozen=True):
    type: Literal["const", "var", "expr"]
    value: Length | None = None
    expression: str | None = None


class Tensor(Struct, frozen=True):
    """With no `shape` it is a Python number."""

    shape: list[str | Length] | None
    dtype: str
    description: str | None = None


class Definition(Struct, frozen=True):
    name: str
    axes: dict[str, Axis]
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    reference: str
    op_type: str | None = None
    custom_inputs_entrypoint: str | None = None


class Input(Struct, frozen=True):
    type: Literal["random", "scalar", "safetensors", "custom"]
    value: bool | int | float | None = None
    path: str = ""
    tensor_key: str = ""


class Tolerance(Struct, frozen=True):
    max_atol: Bound = 1e-2
    max_rtol: Bound = 1e-2
    required_matched_ratio: Bound = 0.99
    max_error_cap: Bound | None = None
    allow_negative_inf: bool = False


class Workload(Struct, frozen=True):
    """`is_trace` says that it came wrapped in a trace, as flashinfer-bench's do."""

    axes: dict[str, Length]
    inputs: dict[str, Input] = field(default_factory=dict)
    tolerance: Tolerance | None = None
    is_trace: bool = False


class Source(Struct, frozen=True):
    path: str
    content: str | None = None


class CompileOptions(Struct, frozen=True):
    cflags: list[str] = field(default_factory=list)
    cuda_cflags: list[str] = field(default_factory=lambda: ["-O3", "--use_fast_math"])
    ld_flags: list[str] = field(default_factory=lambda: ["-lcuda"])


class Spec(Struct, frozen=True):
    entry_point: str
    language: str | None = None
    destination_passing_style: bool = True
    binding: Literal["torch", "tvm-ffi"] | None = None
    dependencies: list[str] | None = None
    compile_options: CompileOptions | None = None

    @property
    def entry(self) -> tuple[str, str]:
        file, _, function = self.entry_point.partition("::")
        return file, function or "run"


class SolutionFile(Struct, frozen=True):
    definition: str
    spec: Spec
    sources: list[Source]


def _with_plain_type(pairs: Pairs) -> Pairs:
    for key, value in pairs:
        yield key, value.strip().lower() if key == "type" and isinstance(value, str) else value


def _read(path: Path, type_: type[T], what: str) -> T:
    data = parse_json(read_text(path, MAX_FILE_BYTES), str(path), _with_plain_type)
    return _converted(data, type_, path, what)


def _converted(data: Any, type_: type[T], place: object, what: str) -> T:
    try:
        return msgspec.convert(data, type_, strict=False)
    except msgspec.ValidationError as error:
        why = str(error).replace("`$.", "`")
    if section := re.search(r"at `(\w+)\[\.\.\.\][^`]*`$", why):  # msgspec names no key of a map.
        entries_type = get_type_hints(type_)[section[1]]
        for name, entry in data[section[1]].items():
            try:
                msgspec.convert({name: entry}, entries_type, strict=False)
            except msgspec.ValidationError:
                why = why.replace("[...]", f".{name[:80]}")
                break
    raise UsageError(f"{place} is not a {what}: {why}. Correct that.")


def read_definition(path: Path) -> Definition:
    """Neither its axes nor its inputs rely on their order, which `jq -S` and others change."""
    definition = _read(path, Definition, "suite's definition")
    formulas = {}
    for name, axis in definition.axes.items():
        if axis.type == "const" and axis.value is None:
            raise UsageError(f"{path}: axes.{name} is a constant. Give it a `value`.")
        if axis.type == "expr":
            formulas[f"axes.{name}"] = [axis.expression or ""]
    for role in ("inputs", "outputs"):
        for name, tensor in getattr(definition, role).items():
            formulas[f"{role}.{name}.shape"] = tensor.shape or []
    for place, texts in formulas.items():
        try:
            for text in texts:
                Formula(str(text)).require_names(list(definition.axes))
        except UsageError as error:
            raise UsageError(f"{path}: {place}: {error}") from None
    return replace(definition, axes=_ordered_axes(definition, path), inputs=_as_passed(definition))


def _ordered_axes(definition: Definition, path: Path) -> dict[str, Axis]:
    """Each formula comes after the axes that it names."""
    axes = definition.axes
    needs = {n: Formula(str(a.expression)).names for n, a in axes.items() if a.type == "expr"}
    try:
        derived = [
            name for name in graphlib.TopologicalSorter(needs).static_order() if name in needs
        ]
    except graphlib.CycleError as error:
        raise UsageError(
            f"{path}: axes.{error.args[1][0]} depends on itself. Correct its `expression`."
        ) from None
    return {name: axes[name] for name in (*(n for n in axes if n not in needs), *derived)}


def _as_passed(definition: Definition) -> dict[str, Tensor]:
    """Inputs go by position. If the reference names just these, its order is the one."""
    try:
        statements = ast.parse(definition.reference).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # Running it will say so.
        return definition.inputs
    runs = [s for s in statements if isinstance(s, ast.FunctionDef) and s.name == "run"]
    names = [parameter.arg for run in runs[-1:] for parameter in run.args.args]
    if set(names) != set(definition.inputs):
        return definition.inputs
    return {name: definition.inputs[name] for name in names}


def find_workloads(path: Path, definition: Definition) -> Path:
    """Beside the definition, or at its place under `workloads` in a flashinfer-bench trace set."""
    places = [path.with_name("workload.jsonl"), path.with_suffix(".jsonl")]
    absolute = path.absolute()
    for folder in (parent for parent in absolute.parents if parent.name == "definitions"):
        mirrored = folder.with_name("workloads") / absolute.relative_to(folder)
        places += [mirrored.with_suffix(".jsonl"), mirrored.parent / f"{definition.name}.jsonl"]
    if found := next((place for place in places if place.is_file()), None):
        return found
    raise UsageError(f"{path} has no workloads. Write them to {places[0]}.")


def read_workloads(path: Path, definition: Definition) -> list[Workload]:
    text = read_text(path, MAX_FILE_BYTES)
    if text.lstrip().startswith("[") or re.match(r"\s*\{\s*[\r\n]", text):
        raise UsageError(f"{path} is not JSON Lines. Put each workload on one line, with no list.")
    lines = {n: line for n, line in enumerate(text.split("\n"), start=1) if line.strip()}
    if not 0 < len(lines) <= MAX_CASES:
        raise UsageError(f"{path} must have 1 to {MAX_CASES:,} workloads, one on each line.")
    workloads = []
    for number, line in lines.items():
        data, place = parse_json(line, str(path), _with_plain_type, number), f"{path}:{number}"
        is_trace = isinstance(data, dict) and "workload" in data
        workload = _converted(data["workload"] if is_trace else data, Workload, place, "workload")
        _validate(workload, definition, place)
        workloads.append(replace(workload, is_trace=is_trace))
    return workloads


def _validate(workload: Workload, definition: Definition, place: str) -> None:
    for name, axis in definition.axes.items():
        if axis.type == "var" and name not in workload.axes:
            raise UsageError(f"{place}: the axis '{name}' has no value. Add it to `axes`.")
    for name, given in workload.inputs.items():
        if name not in definition.inputs:
            hint = suggest(name, definition.inputs)
            raise UsageError(f"{place}: the definition has no input '{name}'. {hint}")
        needs = {"scalar": ["value"], "safetensors": ["path", "tensor_key"]}.get(given.type, [])
        for key in (key for key in needs if getattr(given, key) in (None, "")):
            raise UsageError(f"{place}: inputs.{name} is of type {given.type}. Give it a `{key}`.")
        if given.type == "custom" and not definition.custom_inputs_entrypoint:
            raise UsageError(
                f"{place}: inputs.{name} is custom. Give the definition a "
                "`custom_inputs_entrypoint`."
            )


def read_solution(path: Path) -> SolutionFile:
    """A source with no `content` is the file of its name beside the solution."""
    solution = _read(path, SolutionFile, "solution")
    sources = []
    for source in solution.sources:
        inside = PurePosixPath(source.path)
        if inside.is_absolute() or ".." in inside.parts or not inside.name or "\0" in source.path:
            raise UsageError(f"{path}: sources: {source.path!r} must be a path inside its folder.")
        beside = path.parent / inside
        if source.content is None and not beside.is_file():
            raise UsageError(
                f"{path}: sources: {source.path!r} has no `content`, and there is no {beside}. "
                "Add one or the other."
            )
        if not source.content and beside.is_file():
            source = replace(source, content=read_text(beside, MAX_FILE_BYTES))
        sources.append(replace(source, path=str(inside)))
    names = [source.path for source in sources]
    if (file := str(PurePosixPath(solution.spec.entry[0]))) not in names:
        raise UsageError(f"{path}: entry_point: no source is '{file}'. {suggest(file, names)}")
    return replace(solution, sources=sources)
