"""Keywords to a Request. The TypedDicts repeat the options' names for type checkers."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

import msgspec

from kernellab._files.outputs import vacant
from kernellab._files.writing import StrPath
from kernellab._model.cases import Cases
from kernellab._model.errors import UsageError, suggest
from kernellab._model.options import ALL_GPUS, Command, Options, Request, options_for, options_of
from kernellab._model.problem import PRECISIONS, Implementation, as_impl
from kernellab._runtimes import device_kind


class _Call(TypedDict, total=False):
    cases: Cases | None
    dtype: object
    device: object
    backward: bool
    layout: str | Sequence[str]
    tuned: bool
    timeout: float
    kernel: str
    grid: str
    block: str
    shared_bytes: str
    args: str
    bindings: str
    constants: str


class ProfileKeywords(_Call, total=False):
    cache: Literal["cold", "warm"]
    seed: int


class CallsKeywords(_Call, total=False):
    json: StrPath | None
    csv: StrPath | None
    target: str | int | Sequence[str | int]
    backends: str | Sequence[str]
    sizes: int | str | Sequence[int | str]
    config: StrPath | None


class CompileKeywords(CallsKeywords, total=False):
    out: StrPath | None
    html: StrPath | None


class CheckKeywords(CallsKeywords, total=False):
    huge: bool
    sanitize: bool
    save_failed: StrPath | None
    strict: bool
    scratch: str | Sequence[str]
    require: str | Sequence[str]
    seed: int
    compile_only: bool
    pytest_args: Sequence[str]
    html: StrPath | None
    resume: bool
    on: str | None
    send: StrPath | Sequence[StrPath]


class _Timing(TypedDict, total=False):
    cache: Literal["cold", "warm", "rotating"]
    timer: Literal["auto", "events"]
    precision: float | str
    band: float | str
    budget: float
    warmup: int
    rounds: int | None


class _Measuring(CheckKeywords, _Timing, total=False):
    baseline: str | Implementation | None
    sustained: bool


class BenchKeywords(_Measuring, total=False):
    output_format: Literal["json", "csv", "both"]


class TuneKeywords(_Measuring, total=False):
    trials: int
    export: StrPath | None
    within: float | str
    max_configs: int


class ReplayKeywords(_Timing, total=False):
    device: object
    timeout: float
    json: StrPath | None
    csv: StrPath | None
    html: StrPath | None
    on: str | None


class _Step(TypedDict, total=False):
    timeout: float
    precision: float | str
    budget: float
    warmup: int
    rounds: int | None
    html: StrPath | None


class TraceKeywords(_Step, total=False):
    top: int
    values: bool


class SwapKeywords(_Step, total=False):
    band: float | str
    scratch: str | Sequence[str]
    save_failed: StrPath | None
    json: StrPath | None
    csv: StrPath | None


def read_request(
    command: Command,
    problem: object,
    impls: Sequence[object],
    keywords: Mapping[str, Any],
    function: str | None = None,
) -> Request:
    """The keywords are those of the `function`, if that is not the command."""
    try:
        return _request(command, problem, impls, keywords, function or command)
    except UsageError as error:
        error.cause = "arguments" if error.cause == "other" else error.cause
        raise


def _request(
    command: Command,
    problem: object,
    impls: Sequence[object],
    keywords: Mapping[str, Any],
    function: str,
) -> Request:
    known, given = options_for(function), {}
    for name, value in keywords.items():
        if name == "precision" and str(value) in PRECISIONS:
            raise UsageError(
                f'To allow {value} arithmetic, write Problem(precision="{value}"). The option '
                "`precision` is how narrow a timing's intervals must be, such as 1%."
            )
        if name not in known:
            raise UsageError(f"There is no option '{name}'. {suggest(name, known)}")
        if value is not None:
            given[name] = read(value) if (read := known[name][1].read) else value
    own: dict[str, Any] = {n: value for n, value in given.items() if n in options_of(Request)}
    if problem and own.get("config"):
        raise UsageError(f"Both --config and {problem} say what to run. Leave one out.")
    return Request(
        command=command,
        problem=problem or own.get("config", problem),
        impls=_flat(impls),
        options=_options({name: value for name, value in given.items() if name not in own}),
        given=frozenset(given),
        **own,
    )


def _options(given: dict[str, Any]) -> Options:
    if "cases" in given and "sizes" in given:
        raise UsageError("Give either --case or --sizes.")
    if "cases" in given and not given["cases"]:
        raise UsageError("`cases` is empty. Give a case, or leave it out.")
    for path in given.get("send", ()):
        if not os.path.exists(os.path.expanduser(path)):
            raise UsageError(f"There is no {path} to send. The current folder is {os.getcwd()}.")
    for name in ("within", "max_configs"):
        if name in given and "export" not in given:
            raise UsageError(f"--{name.replace('_', '-')} is for an export. Add --export FILE.py.")
    if "export" in given and given.get("compile_only"):
        raise UsageError("--export chooses by times, so it must run. Leave out --compile-only.")
    if "save_failed" in given:
        given["save_failed"] = vacant(given["save_failed"])
    try:
        options = msgspec.convert(given, Options)
    except msgspec.ValidationError as error:
        raise UsageError(str(error).replace("`$.", "`")) from None
    if options.device and options.device != ALL_GPUS:
        device_kind(options.device)
    return options


def _flat(impls: Sequence[object]) -> list[object]:
    flat: list[object] = []
    for given in impls:
        if isinstance(given, Mapping):
            flat += [as_impl(impl, name) for name, impl in given.items()]
        else:
            flat += given if isinstance(given, list | tuple) else [given]
    return [os.fspath(each) if isinstance(each, os.PathLike) else each for each in flat]
