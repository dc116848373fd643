"""The options that the commands and the Python functions share."""

import math
import re
from typing import Literal

from msgspec import Struct, field

from kernellab._model.cases import Layout, Point
from kernellab._model.errors import UsageError

MAX_ROUNDS = 100_000
ALL_GPUS = "all"


class Options(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    cases: list[Point] = field(default_factory=list)
    dtype: list[str] = field(default_factory=list)
    device: str | None = None
    backward: bool = False
    layout: list[Layout] = field(default_factory=lambda: ["contiguous"])
    huge: bool = False
    sanitize: bool = False
    save_failed: str | None = None
    strict: bool = True
    scratch: list[str] = field(default_factory=list)
    timeout: float = 120.0
    seed: int = 0
    compile_only: bool = False
    target: list[str] = field(default_factory=list)
    default_target: str = "sm_90"
    """What is compiled for where there is neither a `target` nor a GPU."""
    backends: list[str] = field(default_factory=list)
    """Of a project: those that take part, where a kernel has them."""
    sizes: list[int] = field(default_factory=list)
    """In place of `cases`: each sets every axis."""
    launch: dict[str, str] = field(default_factory=dict)
    """The flags for a kernel that is named by its file."""
    on: str | None = None
    send: list[str] = field(default_factory=list)
    """Files and folders that the kernels need, and that no text of theirs names."""

    cache: Literal["cold", "warm"] = "cold"
    timer: Literal["auto", "events"] = "auto"
    precision: float = 0.01
    band: float = 0.01
    budget: float = 1.0
    warmup: int = 1
    rounds: int | None = None
    sustained: bool = False
    tuned: bool = True

    def __post_init__(self) -> None:
        for name in ("timeout", "budget"):
            if not 0 < getattr(self, name) < math.inf:
                raise UsageError(f"{name} must be a number of seconds above 0.")
        if not 0 <= self.seed < 2**63:
            raise UsageError("seed must be a whole number from 0 to 2**63 - 1.")
        if not 0 <= self.warmup <= MAX_ROUNDS:
            raise UsageError(f"warmup must be from 0 to {MAX_ROUNDS:,} rounds.")
        if self.rounds is not None and not 2 <= self.rounds <= MAX_ROUNDS:
            raise UsageError(f"rounds must be from 2 to {MAX_ROUNDS:,}: an interval needs two.")
        if self.device is not None and not re.fullmatch(r"[a-z]+(:[0-9]{1,4})?", self.device):
            raise UsageError(f"'{self.device}' is no device. Write cpu, cuda or cuda:1.")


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
