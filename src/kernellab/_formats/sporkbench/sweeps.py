"""Sporkbench's sizes, and the plots that they belong to."""

from collections.abc import Mapping
from dataclasses import dataclass

from kernellab._model.cases import Point
from kernellab._model.formula import Value

ROUNDS = 100
AXES = {"gemm": ("L", "M", "N", "K"), "gemv": ("M", "K")}
_CPU_SIDES = {"gemm": (64, 128, 192, 256), "gemv": (128, 256, 512, 768)}


@dataclass(frozen=True)
class Family:
    """The cases of one plot: `fixed` axes have one value, and the others all equal M."""

    name: str
    title: str
    fixed: Point

    def at(self, algorithm: str, m: Value) -> Point:
        return {axis: self.fixed.get(axis, m) for axis in AXES[algorithm]}

    def has(self, algorithm: str, case: Mapping[str, Value]) -> bool:
        return self.at(algorithm, case["M"]) == case


def _strip(batch: int, k: int) -> Family:
    title = f"GEMM, L={batch}, N=1536, K={k}"
    return Family(f"L{batch}K{k}", title, {"L": batch, "N": 1536, "K": k})


_STRIPS = [_strip(1, 512), _strip(4, 512), _strip(1, 65536)]
_SQUARES = [Family(f"L{n}_square", f"GEMM, L={n}, M=N=K", {"L": n}) for n in (1, 4)]
FAMILIES = {"gemm": [*_STRIPS, *_SQUARES], "gemv": [Family("gemv", "GEMV, M=K", {})]}


def default_cases(algorithm: str, sm: int | None) -> list[Point]:
    """`sm` is None for code on the CPU, where a GPU's sizes would take days."""
    is_large = sm in (90, 100)
    square = _SQUARES[0] if algorithm == "gemm" else FAMILIES["gemv"][0]
    if sm is None:
        return [square.at(algorithm, m) for m in _CPU_SIDES[algorithm]]
    if algorithm == "gemv":
        sides = [1024 << doublings for doublings in range(7 if is_large else 4)]
        return [square.at(algorithm, m) for side in sides for m in (side, side * 3 // 2)]
    cases = [family.at(algorithm, m) for family in _SQUARES for m in range(512, 4097, 512)]
    if is_large:
        cases += [square.at(algorithm, m) for m in range(6144, 12289, 2048)]
        cases += [family.at(algorithm, m) for family in _STRIPS for m in range(256, 4097, 256)]
    return cases


def fitted(algorithm: str, point: Point) -> Point:
    """A user's case for one algorithm: any letter case, L=1 if left out, no axis of the other."""
    named = {k.upper() if k.upper() in AXES["gemm"] else k: v for k, v in point.items()}
    foreign = set(AXES["gemm"]) - set(AXES[algorithm])
    return {axis: value for axis, value in {"L": 1, **named}.items() if axis not in foreign}
