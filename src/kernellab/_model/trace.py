"""What `trace` finds in one step of a program. docs/models.md describes each field."""

from typing import Literal

from msgspec import Struct, field

Kind = Literal["function", "operator", "custom operator", "kernel", "other"]


class Operand(Struct, frozen=True):
    name: str
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def type_text(self) -> str:
        """Such as `f16[4,8]`. Its strides follow unless it is contiguous."""
        text, step = f"{self.dtype}{list(self.shape)}", 1
        for size, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if size > 1 and stride != step and all(self.shape):
                return f"{text}/{list(self.strides)}".replace(" ", "")
            step *= size
        return text.replace(" ", "")


class Calls(Struct, frozen=True, kw_only=True):
    """The calls of an operation that have the same operands. Each figure is for all of them."""

    operands: list[Operand]
    count: int
    time_us: float
    bytes: int
    flops: int
    limit_us: float | None


class Operation(Struct, frozen=True, kw_only=True):
    """One row of a trace."""

    name: str
    kind: Kind
    backward: bool
    calls: list[Calls]
    count: int
    time_us: float
    share: float
    of_limit: float | None
    saving_us: float | None
    target: str | None = None
    callers: list[str] = field(default_factory=list)
    problem: str | None = None


class StepTrace(Struct, frozen=True, kw_only=True):
    step: str
    device: str
    timer: str
    step_us: float
    busy_us: float
    operations: list[Operation]
    notes: list[str] = field(default_factory=list)

    @property
    def idle_us(self) -> float:
        return self.step_us - self.busy_us
