"""The keywords of `check`, `bench` and `tune`, and their reading into Options."""

import os
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypedDict, get_args

import msgspec

from kernellab._api.capturing import vacant
from kernellab._files.writing import StrPath
from kernellab._formats.lab_project.config import read_sizes
from kernellab._launch.flags import FLAGS
from kernellab._model.address import read_address
from kernellab._model.binary import target_named
from kernellab._model.cases import Cases, Layout, expand_cases
from kernellab._model.dtypes import dtype_name
from kernellab._model.errors import UsageError, suggest
from kernellab._model.options import ALL_GPUS, Options, share
from kernellab._model.problem import Implementation
from kernellab._runtimes import device_kind


class LaunchKeywords(TypedDict, total=False):
    kernel: str
    grid: str
    block: str
    shared_bytes: str
    args: str
    bindings: str
    constants: str


class SubjectKeywords(LaunchKeywords, total=False):
    cases: Cases | None
    dtype: object
    device: object
    backward: bool
    layout: str | Sequence[str]
    tuned: bool
    timeout: float
    json: StrPath | None
    csv: StrPath | None
    target: str | int | Sequence[str | int]
    backends: str | Sequence[str]
    sizes: int | str | Sequence[int | str]
    config: StrPath | None


class CompileKeywords(SubjectKeywords, total=False):
    out: StrPath | None
    html: StrPath | None


class CheckKeywords(SubjectKeywords, total=False):
    huge: bool
    sanitize: bool
    save_failed: StrPath | None
    strict: bool
    scratch: str | Sequence[str]
    seed: int
    compile_only: bool
    pytest_args: Sequence[str]
    html: StrPath | None
    resume: bool
    on: str | None
    send: StrPath | Sequence[StrPath]


class BenchKeywords(CheckKeywords, total=False):
    baseline: str | Implementation | None
    cache: Literal["cold", "warm"]
    timer: Literal["auto", "events"]
    precision: float | str
    band: float | str
    budget: float
    warmup: int
    rounds: int | None
    sustained: bool
    output_format: Literal["json", "csv", "both"]


def _listed(value: object) -> list[Any]:
    items = value if isinstance(value, list | tuple) else [value]
    return [word.strip() for item in items for word in str(item).split(",")]


def _choice(value: object, name: str, choices: Sequence[str]) -> str:
    word = str(value).lower()
    if word not in choices:
        raise UsageError(f"There is no {name} '{value}'. {suggest(word, choices)}")
    return word


def _paths(value: Any) -> list[str]:
    paths = [os.fspath(path) for path in (value if isinstance(value, list | tuple) else [value])]
    for path in paths:
        if not os.path.exists(os.path.expanduser(path)):
            raise UsageError(f"There is no {path} to send. The current folder is {os.getcwd()}.")
    return paths


def read_options(keywords: dict[str, Any], known: type) -> Options:
    names = list(known.__annotations__)
    for name in keywords:
        if name not in names:
            raise UsageError(f"There is no option '{name}'. {suggest(name, names)}")
    fields = Options.__struct_fields__
    given = {k: v for k, v in keywords.items() if k in fields and v is not None}
    given["launch"] = {k: str(keywords[k]) for k in FLAGS if keywords.get(k) is not None}
    readers: dict[str, Callable[[Any], object]] = {
        "cases": expand_cases,
        "dtype": lambda value: [dtype_name(word) for word in _listed(value)],
        "layout": lambda value: [_choice(w, "layout", get_args(Layout)) for w in _listed(value)],
        "target": lambda value: list(dict.fromkeys(target_named(w).name for w in _listed(value))),
        "backends": _listed,
        "scratch": _listed,
        "sizes": lambda value: read_sizes(",".join(_listed(value))),
        "device": lambda value: str(value).strip().lower(),
        "on": lambda value: str(value).strip() or None,
        "send": _paths,
        "cache": lambda value: _choice(value, "cache state", ("cold", "warm")),
        "timer": lambda value: _choice(value, "timer", ("auto", "events")),
        "precision": lambda value: share(value, "precision"),
        "save_failed": vacant,
        "band": lambda value: share(value, "band"),
    }
    given |= {name: read(given[name]) for name, read in readers.items() if name in given}
    if "cases" in given and "sizes" in given:
        raise UsageError("Give either --case or --sizes.")
    if "cases" in given and not given["cases"]:
        raise UsageError("`cases` is empty. Give a case, or leave it out.")
    try:
        options = msgspec.convert(given, Options)
    except msgspec.ValidationError as error:
        raise UsageError(str(error).replace("`$.", "`")) from None
    if options.on:
        read_address(options.on)
    if options.device and options.device != ALL_GPUS:
        device_kind(options.device)
    return options
