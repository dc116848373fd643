"""Every option of the commands and the Python functions. Its flag and its keyword follow."""

import functools
import math
import os
import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_type_hints

from msgspec import Struct, field

from kernellab._model.address import read_address
from kernellab._model.binary import target_named
from kernellab._model.cases import Layout, Point, expand_cases, read_sizes
from kernellab._model.dtypes import dtype_name
from kernellab._model.errors import UsageError, suggest
from kernellab._model.run import Property, properties_named
from kernellab._model.snapshot import Snapshot

Command = Literal["check", "bench", "tune", "compile", "profile"]
MAX_ROUNDS = 100_000
ALL_GPUS = "all"
MAX_EXPORTED = 64
CASES, CHECKING, PLACE, OUTPUT = "cases", "checking", "where it runs", "output"
TIMING, TUNING = "timing", "tuning"
LAUNCH, PROJECT = "a kernel in a file, such as add.cu", "a project with a config.yaml"
GROUPS = (CASES, CHECKING, TIMING, TUNING, PLACE, OUTPUT, LAUNCH, PROJECT)
"""The headings of `--help`, in order."""

_TIME = ("bench", "tune")
_RUN = ("check", *_TIME)
_LOAD = (*_RUN, "compile", "diff", "calls")
_CALL = (*_LOAD, "profile")
_STEP = ("trace", "swap")
_WRITE = (*_RUN, "compile", "replay")


class Option(NamedTuple):
    """A field has several where commands differ in its help or its choices.

    Attributes:
        commands: Those that take it.
        metavar, help: Of its flag. With no help, it is only a keyword.
        read: Turns what the user gave into the field's value.
        flags: Where they are not just the field's name.
        choices: The words that it takes, if they are few.
    """

    commands: tuple[str, ...]
    metavar: str | None = None
    help: str = ""
    read: Callable[[Any], object] | None = None
    flags: tuple[str, ...] = ()
    group: str = ""
    choices: tuple[str, ...] = ()


def share(value: str | float, name: str) -> float:
    """Reads "2%" or 0.02."""
    text = str(value).strip()
    try:
        number = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        number = math.nan
    if not 0 <= number < 1:
        raise UsageError(f"{name} must be a share such as 2% or 0.02, not '{value}'.")
    return number


def _items(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _words(value: object) -> list[str]:
    return [word.strip() for item in _items(value) for word in str(item).split(",")]


def _each(read: Callable[[str], object]) -> Callable[[object], object]:
    return lambda value: list(dict.fromkeys(map(read, _words(value))))


def _one_of(name: str, choices: Sequence[str]) -> Callable[[object], str]:
    def read(value: object) -> str:
        if (word := str(value).lower()) not in choices:
            raise UsageError(f"There is no {name} '{value}'. {suggest(word, choices)}")
        return word

    return read


def _choice(commands: tuple[str, ...], noun: str, words: str, help: str, group: str) -> Option:
    choices = tuple(words.split("|"))
    return Option(commands, words, help, _one_of(noun, choices), group=group, choices=choices)


def _launch(metavar: str, help: str, *flags: str) -> Option:
    return Option((*_CALL, "export"), metavar, help, str, flags, LAUNCH)


def _checking(metavar: str | None, help: str, read: Any = None, *also: str) -> Option:
    return Option((*_RUN, *also), metavar, help, read, group=CHECKING)


def _timing(metavar: str, help: str, read: Any = None, *also: str) -> Option:
    return Option((*_TIME, "replay", *also), metavar, help, read, group=TIMING)


def _tuning(metavar: str, help: str, read: Any = None) -> Option:
    return Option(("tune",), metavar, help, read, group=TUNING)


def _python_file(value: Any) -> str:
    path = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(path, str) or not path.endswith(".py") or "\0" in path:
        raise UsageError(f"export writes a Python file, such as configs.py, not '{value}'.")
    return path


class Options(Struct, frozen=True, kw_only=True):
    """Those that go with a job. `default_target` serves where there is no `target` and no GPU.

    `--watch` sets `read_log`, the file in which workers note what they read, and `last_right`.
    `project` is the folder that `trace` writes.
    """

    cases: Annotated[
        list[Point],
        Option(
            (*_CALL, "export"),
            "CASE",
            'such as "m=n=k=1024,4096" or "m=256:4096:128 n=1536 k=512"; repeatable',
            expand_cases,
            ("--case",),
            CASES,
        ),
    ] = field(default_factory=list)
    dtype: Annotated[
        list[str],
        Option(
            (*_CALL, "export"),
            "TYPES",
            "the signature's T, such as bf16 or tf32",
            _each(dtype_name),
            ("-d", "--dtype", "--dtypes"),
            CASES,
        ),
    ] = field(default_factory=list)
    device: Annotated[
        str | None,
        Option(
            (*_CALL, "replay"),
            "DEVICE",
            "cpu, cuda[:N], xpu[:N], vulkan[:N], opencl[:N] or all (a GPU if there is one)",
            lambda value: str(value).strip().lower(),
            group=PLACE,
        ),
    ] = None
    backward: Annotated[
        bool, Option(_CALL, help="the backward pass of an autograd function", group=CASES)
    ] = False
    layout: Annotated[
        list[Layout],
        Option(
            _CALL,
            "LAYOUTS",
            "of the inputs: contiguous, padded, strided, misaligned",
            _each(_one_of("layout", get_args(Layout))),
            group=CASES,
        ),
    ] = field(default_factory=lambda: ["contiguous"])
    tuned: Annotated[
        bool,
        Option(
            _CALL, help="use the configurations that an earlier `tune` chose (yes)", group=TUNING
        ),
    ] = True
    timeout: Annotated[
        float,
        Option((*_CALL, "replay"), "SECONDS", "for one call, compiling included (120)"),
        Option(_STEP, "SECONDS", "for one step, compiling included (120)"),
    ] = 120.0
    target: Annotated[
        list[str],
        Option(
            _LOAD,
            "TARGETS",
            "for what is compiled and not run, such as sm_80,gfx942 (this GPU, or else sm_90)",
            _each(lambda word: target_named(word).name),
            group=PLACE,
        ),
    ] = field(default_factory=list)
    default_target: str = "sm_90"
    read_log: str | None = None
    last_right: Snapshot | None = None
    project: str | None = None
    top: Annotated[
        int, Option(("trace",), "N", "how many operations --out writes (8)", group=OUTPUT)
    ] = 8
    values: Annotated[
        bool,
        Option(("trace",), help="with --out, use and save the model's own values", group=OUTPUT),
    ] = False
    huge: Annotated[
        bool, Option(_RUN, help="add a case of more than 2**31 elements", group=CASES)
    ] = False
    sanitize: Annotated[bool, _checking(None, "also run under compute-sanitizer")] = False
    save_failed: Annotated[
        str | None, _checking("DIR", "save each wrong call there", os.fspath, "swap")
    ] = None
    strict: Annotated[
        bool, _checking(None, "in a suite, a failure on other inputs than its own is wrong (yes)")
    ] = True
    scratch: Annotated[
        list[str],
        _checking("NAMES", "inputs that the kernel may overwrite, or grad", _words, "swap"),
    ] = field(default_factory=list)
    require: Annotated[
        list[Property],
        _checking(
            "PROPERTIES",
            f"status 1 unless these hold: {', '.join(get_args(Property))}",
            lambda value: properties_named(_words(value)),
        ),
    ] = field(default_factory=list)
    seed: Annotated[
        int,
        Option(("check", "profile"), "N", "of the inputs (0)", group=CASES),
        Option(_TIME, "N", "of the inputs and the order of rounds (0)", group=CASES),
    ] = 0
    compile_only: Annotated[
        bool | None,
        Option(_RUN, help="run nothing, as `compile` does; overrides hardware_mode", group=PLACE),
    ] = None
    on: Annotated[
        str | None,
        Option(
            (*_RUN, "replay"),
            "PLACE",
            "run there: ssh://[user@]host[:port], ray or ray://address",
            lambda value: str(value).strip() or None,
            group=PLACE,
        ),
    ] = None
    send: Annotated[
        list[str],
        Option(
            _RUN,
            "PATH",
            "a file or folder that --on did not find",
            lambda value: list(map(os.fspath, _items(value))),
            group=PLACE,
        ),
    ] = field(default_factory=list)

    kernel: Annotated[
        str | None,
        _launch(
            "NAME", "of the file, such as 'add<float>'; of a project; or all", "-k", "--kernel"
        ),
    ] = None
    grid: Annotated[
        str | None, _launch("FORMULAS", 'blocks along up to three axes, such as "cdiv(n, 256)"')
    ] = None
    block: Annotated[str | None, _launch("FORMULAS", "threads of a block, such as 16,16")] = None
    shared_bytes: Annotated[str | None, _launch("FORMULA", "dynamic shared memory (0)")] = None
    args: Annotated[
        str | None, _launch("FORMULAS", 'what it is passed, such as "a, b, out, n, a.stride(0)"')
    ] = None
    bindings: Annotated[str | None, _launch("SLOTS", 'on Vulkan: "a=0:1 b=2:0", or spread')] = None
    constants: Annotated[str | None, _launch("VALUES", 'of a .spv file: "BIAS=0.5, 3=n"')] = None

    backends: Annotated[
        list[str],
        Option(
            _LOAD,
            "NAME...",
            "only these implementations",
            _words,
            ("-b", "--backend", "--backends"),
            PROJECT,
        ),
    ] = field(default_factory=list)
    sizes: Annotated[
        list[int],
        Option(
            _LOAD,
            "SIZES...",
            "in place of --case: each sets every axis, as in 256,1024",
            lambda value: read_sizes(",".join(_words(value))),
            ("-s", "--sizes"),
            PROJECT,
        ),
    ] = field(default_factory=list)

    cache: Annotated[
        Literal["cold", "warm", "rotating"] | None,
        _choice(
            (*_TIME, "replay"),
            "cache state",
            "rotating|cold|warm",
            "calls back to back on many buffers, or each alone (on a GPU, rotating; else cold)",
            TIMING,
        ),
        _choice(
            ("profile",),
            "cache state of one call",
            "cold|warm",
            "whether the caches are flushed before the call (cold)",
            TIMING,
        ),
    ] = None
    precision: Annotated[
        float,
        _timing(
            "SHARE",
            "stop once the intervals are this narrow; not a tolerance (1%)",
            lambda v: share(v, "precision"),
            *_STEP,
        ),
    ] = 0.01
    budget: Annotated[
        float,
        _timing("SECONDS", "or stop after this long for each kernel (1)"),
        Option(("trace",), "SECONDS", "or stop after this long (1)", group=TIMING),
        Option(("swap",), "SECONDS", "or stop after this long for each side (5)", group=TIMING),
    ] = 1.0
    rounds: Annotated[
        int | None, _timing("N", "in place of both: time exactly so many rounds", None, *_STEP)
    ] = None
    band: Annotated[
        float,
        _timing(
            "SHARE",
            "a speed-up this near to 1 reads `same` (1%)",
            lambda v: share(v, "band"),
            "swap",
        ),
    ] = 0.01
    warmup: Annotated[int, _timing("N", "rounds that are not counted (1)", None, *_STEP)] = 1
    timer: Annotated[
        Literal["auto", "events"],
        _choice(
            (*_TIME, "replay"),
            "timer",
            "auto|events",
            "events leaves CUPTI to another profiler (auto)",
            TIMING,
        ),
    ] = "auto"
    sustained: Annotated[
        bool, Option(_TIME, help="under steady load, with the energy of a call", group=TIMING)
    ] = False

    trials: Annotated[
        int, _tuning("N", "the most configurations to try; a larger space is searched (128)")
    ] = 128
    export: Annotated[
        str | None,
        _tuning("FILE.py", "write a few configurations, and the rule that picks one", _python_file),
    ] = None
    within: Annotated[
        float,
        _tuning("SHARE", "what that rule may lose at any case (3%)", lambda v: share(v, "within")),
    ] = 0.03
    max_configs: Annotated[int, _tuning("N", "the most configurations to export (4)")] = 4

    @property
    def launch(self) -> dict[str, str]:
        """The options that were given for a kernel in a file."""
        names = [name for name, each in options_for("check").items() if each[1].group == LAUNCH]
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def __post_init__(self) -> None:
        for name in ("timeout", "budget"):
            if not 0 < getattr(self, name) < math.inf:
                raise UsageError(f"{name} must be a number of seconds above 0.")
        if self.top < 1:
            raise UsageError("top must be a whole number above 0.")
        if not 0 <= self.seed < 2**63:
            raise UsageError("seed must be a whole number from 0 to 2**63 - 1.")
        if not 0 <= self.warmup <= MAX_ROUNDS:
            raise UsageError(f"warmup must be from 0 to {MAX_ROUNDS:,} rounds.")
        if self.rounds is not None and not 2 <= self.rounds <= MAX_ROUNDS:
            raise UsageError(f"rounds must be from 2 to {MAX_ROUNDS:,}: an interval needs two.")
        if self.trials < 1:
            raise UsageError("trials must be a whole number above 0.")
        if not 1 <= self.max_configs <= MAX_EXPORTED:
            raise UsageError(f"max_configs must be from 1 to {MAX_EXPORTED}.")
        if self.device is not None and not re.fullmatch(r"[a-z]+(:[0-9]{1,4})?", self.device):
            raise UsageError(f"'{self.device}' is no device. Write cpu, cuda or cuda:1.")
        if self.on:
            read_address(self.on)


def _file(commands: tuple[str, ...], help: str) -> Option:
    return Option(commands, "FILE", help, os.fspath, group=OUTPUT)


class Request(Struct, frozen=True, kw_only=True):
    """A call, with the options that stay in the calling process. `given` names all that it set."""

    command: Command
    problem: Any
    impls: list[Any]
    options: Options
    given: frozenset[str] = frozenset()
    writes_outputs: bool = True
    """Whether a format writes the files that it keeps beside the problem."""
    baseline: Annotated[
        Any, Option(_TIME, "IMPL", "what speed-ups are measured against", group=TIMING)
    ] = None
    json: Annotated[
        str | None,
        _file((*_WRITE, "calls", "swap"), "write the result, with raw samples; - prints it"),
    ] = None
    csv: Annotated[
        str | None, _file((*_WRITE, "calls", "swap"), "write one row for each run; - prints them")
    ] = None
    html: Annotated[
        str | None, _file((*_WRITE, *_STEP), "write one web page, as `report` does")
    ] = None
    out: Annotated[
        str | None,
        Option(
            ("compile", "diff"),
            "DIR",
            "write every stage, and a manifest",
            os.fspath,
            group=OUTPUT,
        ),
    ] = None
    resume: Annotated[
        bool, Option(_RUN, help="go on from where this --json FILE was left", group=OUTPUT)
    ] = False
    config: Annotated[
        str | None,
        Option(
            _LOAD,
            "FILE",
            "the config.yaml, in PROBLEM's place",
            os.fspath,
            ("-c", "--config"),
            PROJECT,
        ),
    ] = None
    output_format: Annotated[
        str,
        _choice(
            ("bench",),
            "output format",
            "json|csv|both",
            "of the results in its output_dir, beside any --json or --csv (both)",
            PROJECT,
        ),
    ] = "both"
    pytest_args: Annotated[Sequence[str], Option(_RUN)] = ()


@functools.cache
def options_of(record: type) -> dict[str, tuple[Any, tuple[Option, ...]]]:
    """The type and the definitions of each field that is an option."""
    hints = get_type_hints(record, include_extras=True)
    return {n: (h.__origin__, h.__metadata__) for n, h in hints.items() if _is_option(h)}


def options_for(command: str) -> dict[str, tuple[Any, Option]]:
    return {
        name: (type_, option)
        for name, (type_, options) in (options_of(Options) | options_of(Request)).items()
        for option in options
        if command in option.commands
    }


def _is_option(hint: object) -> bool:
    return any(isinstance(each, Option) for each in getattr(hint, "__metadata__", ()))
