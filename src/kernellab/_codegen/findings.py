"""Plain statements that follow from a kernel's code, and may explain why it is slow."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from kernellab._codegen.code import Code
from kernellab._codegen.kinds import Kind, has_fixed_slot, kind_of, reloads_a_spill, width_bytes
from kernellab._codegen.listing import Instruction

_ARGUMENT = re.compile(r"%(\w+): (!tt\.ptr<|i32\b|i64\b)([^%]*)")
_NEWER_MATRIX_INSTRUCTIONS = {90: "wgmma", 100: "tcgen05.mma", 103: "tcgen05.mma"}
_WIDE_BYTES = 8


@dataclass(frozen=True)
class Context:
    """What is known beyond the code itself.

    Attributes:
        rival: The code that it is compared with.
        suits_tensor_cores: The problem is a matrix product in a type that they take.
        needs_f64: False only where the problem is known to have no such tensor.
    """

    rival: Code | None = None
    suits_tensor_cores: bool = False
    needs_f64: bool = True


def findings_of(code: Code, context: Context) -> dict[str, str]:
    """By their topic, the gravest first."""
    found = {topic: rule(code, context) for topic, rule in _RULES.items()}
    return {topic: text for topic, text in found.items() if text}


def _at(instructions: Iterable[Instruction]) -> str:
    places = Counter(i.place for i in instructions if i.place).most_common(1)
    return f" ({places[0][0]})" if places else ""


def _does_not_fit(code: Code, context: Context) -> str | None:
    resources = code.binary.resources
    if not resources or resources.occupancy != 0:
        return None
    return (
        f"does not fit on {code.binary.target}: a block needs {resources.shared_bytes:,} bytes of "
        f"shared memory, and {resources.registers} registers a thread"
    )


def _spills(code: Code, context: Context) -> str | None:
    resources, accesses = code.binary.resources, code.all_of("local")
    if not resources or not resources.spill_bytes:
        return None
    size = f"{resources.spill_bytes:,} bytes"
    if not code.is_sass:
        return f"spills {size} a thread"
    if not any(access.stem == "LDL" for access in accesses):  # The arguments of printf.
        return None
    looped = [i for loop in code.loops for i in loop if kind_of(i) == "local"]
    where = f", with {len(looped):,} accesses in innermost loops" if looped else ""
    where += _at(looped or accesses)
    if all(map(has_fixed_slot, accesses)):
        return f"spills {size} a thread{where}"
    if any(map(reloads_a_spill, accesses)):
        return f"keeps {size} of spills or arrays a thread in local memory{where}"
    return f"keeps an array of {size} a thread in local memory: it is indexed at run time{where}"


def _bytes_by_width(accesses: Sequence[Instruction]) -> Counter[int]:
    return Counter({w: w * n for w, n in Counter(map(width_bytes, accesses)).items()})


def _busiest(code: Code, kinds: tuple[Kind, ...]) -> list[Instruction]:
    looped = [i for loop in code.loops for i in loop if kind_of(i) in kinds]
    return looped or code.all_of(*kinds)


def _narrow(code: Code, context: Context, noun: str, bulk: Kind, *kinds: Kind) -> str | None:
    accesses = _busiest(code, kinds)
    if not accesses or code.all_of(bulk):
        return None
    moved = _bytes_by_width(accesses)
    theirs = _bytes_by_width(_busiest(context.rival, kinds) if context.rival else [])
    wide = max([_WIDE_BYTES, *(w for w in theirs if 2 * theirs[w] >= theirs.total())])

    def narrow_share(counts: Counter[int]) -> float:
        return sum(n for width, n in counts.items() if width < wide) / counts.total()

    # Most languages add a narrow path for the edges beside the wide one, and it seldom runs.
    # Triton does not.
    least = 0.3 if code.binary.language in ("triton", "helion") else 0.75
    if narrow_share(moved) < min(least, narrow_share(theirs) + 0.3 if theirs else 1):
        return None
    width = max((w for w in moved if w < wide), key=moved.__getitem__)
    culprits = [access for access in accesses if width_bytes(access) == width]
    some = f"{len(culprits):,} of {len(accesses):,} " if len(culprits) < len(accesses) else ""
    size = f"{width} bytes" if width > 1 else "1 byte"
    return f"{some}{noun} are {size} wide{_at(culprits)}: {_why_narrow(code)}"


def _why_narrow(code: Code) -> str:
    """Triton's first stage says which arguments it knows to be multiples of 16."""
    ttir = code.binary.text("ttir") if "ttir" in code.binary.stages else ""
    header = re.search(r"tt\.func public .*", ttir)
    if not header:
        return "the pointers are not known to be aligned, or a thread's elements are not adjacent"
    unknown = [found for found in _ARGUMENT.findall(header[0]) if "tt.divisibility" not in found[2]]
    if pointers := [name for name, type_, _ in unknown if "ptr" in type_]:
        return f"the pointers are not known to be aligned ({', '.join(pointers)})"
    why = "the offsets or masks are not known to be aligned, or a thread has no adjacent elements"
    names = ", ".join(name for name, _, _ in unknown)
    return f"{why} (not known to be a multiple of 16: {names})" if names else why


def _narrow_loads(code: Code, context: Context) -> str | None:
    return _narrow(code, context, "loads", "TMA load", "load", "async copy")


def _narrow_stores(code: Code, context: Context) -> str | None:
    # A reduction stores one number, and no hint would make that wider.
    if len(code.all_of("store")) < 4 or _narrow_loads(code, context):
        return None
    return _narrow(code, context, "stores", "TMA store", "store")


def _tensor_cores(code: Code, context: Context) -> str | None:
    stems = {instruction.stem for instruction in code.all_of("matrix")}
    theirs = {i.stem for i in context.rival.all_of("matrix")} if context.rival else set()
    if code.is_sass and not stems and (theirs or context.suits_tensor_cores):
        return "has no tensor-core instruction"
    newer = _NEWER_MATRIX_INSTRUCTIONS.get(code.sm)
    if newer and stems and stems <= {"HMMA", "IMMA"}:
        return f"multiplies with {min(stems)} (mma.sync), where this GPU's full rate needs {newer}"
    return None


def _synchronous_loads(code: Code, context: Context) -> str | None:
    kinds = {kind_of(instruction) for loop in code.loops[:1] for instruction in loop}
    if code.sm >= 80 and {"matrix", "load"} <= kinds and not {"async copy", "TMA load"} & kinds:
        return "loads through registers in its matrix loop, with no asynchronous copy or TMA"
    return None


def _no_tma(code: Code, context: Context) -> str | None:
    rival_has = context.rival and context.rival.all_of("TMA load")
    return "has no TMA load" if rival_has and code.is_sass and not code.all_of("TMA load") else None


def _doubles(code: Code, context: Context) -> str | None:
    doubles, rival = code.all_of("f64"), context.rival
    if doubles and (not context.needs_f64 or (rival and not rival.all_of("f64"))):
        return f"computes in f64{_at(doubles)}, in {len(doubles):,} instructions"
    return None


_RULES: dict[str, Callable[[Code, Context], str | None]] = {
    "fit": _does_not_fit,
    "spills": _spills,
    "loads": _narrow_loads,
    "tensor cores": _tensor_cores,
    "stores": _narrow_stores,
    "f64": _doubles,
    "pipelining": _synchronous_loads,
    "TMA": _no_tma,
}
TOPICS = list(_RULES)
