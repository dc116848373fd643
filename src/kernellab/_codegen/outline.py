"""What matters most in a kernel's code, as the rows of a table. Counts are of the text."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import get_args

from kernellab._codegen.code import Code
from kernellab._codegen.kinds import Kind, kind_of, width_bytes
from kernellab._codegen.listing import Instruction

_SHOWN_LOOPS = 3


def outline(code: Code) -> dict[str, str]:
    """A row that does not apply, or is not known, is empty or left out."""
    rows = {}
    if code.is_sass:
        rows = {
            "matrix instructions": _tally(i.opcode for i in code.all_of("matrix")),
            "TMA": _tally(i.opcode for i in code.all_of("TMA load", "TMA store")),
            "asynchronous copies": _widths(code.all_of("async copy")),
            "global loads": _widths(code.all_of("load")),
            "global stores": _widths(code.all_of("store")),
            "atomics": _tally(i.stem for i in code.all_of("atomic")),
            "shared loads and stores": _tally(i.stem for i in code.all_of("shared")),
            "local loads and stores": _tally(i.stem for i in code.all_of("local")),
            "barriers": _tally(i.stem for i in code.all_of("barrier")),
        }
    if resources := code.binary.resources:
        rows["spills and stack"] = f"{resources.spill_bytes:,} B" if resources.spill_bytes else ""
        rows["registers"] = str(resources.registers)
        shared = "shared memory" if code.binary.launch else "static shared memory"
        rows[shared] = f"{resources.shared_bytes:,} B" if resources.shared_bytes else ""
        if resources.occupancy is not None:
            rows["occupancy"] = f"{resources.occupancy:.0%}"
    if launch := code.binary.launch:
        cluster = f", clusters of {_extent(launch.cluster)}" if max(launch.cluster) > 1 else ""
        rows["launch"] = f"{_extent(launch.grid)} blocks of {_extent(launch.block)}{cluster}"
    if code.instructions:
        rows["instructions"] = f"{len(code.instructions):,}"
    return rows


def loop_mixes(code: Code) -> list[dict[str, str]]:
    """For each of the innermost loops with the most work, its instructions by kind."""
    mixes = []
    for loop in code.loops[:_SHOWN_LOOPS]:
        counts = Counter(map(kind_of, loop))
        mix = {"source": _span(loop), "instructions": f"{len(loop):,}"}
        mixes.append(
            mix | {kind: f"{counts[kind]:,}" if counts[kind] else "" for kind in get_args(Kind)}
        )
    return mixes


def _tally(words: Iterable[str]) -> str:
    counts = sorted(Counter(words).items(), key=lambda item: (-item[1], item[0]))
    return ", ".join(f"{count:,} × {word}" for word, count in counts)


def _widths(accesses: Iterable[Instruction]) -> str:
    return _tally(f"{width_bytes(access)} B" for access in accesses)


def _extent(extent: tuple[int, int, int]) -> str:
    return "×".join(map(str, extent)).removesuffix("×1").removesuffix("×1")


def _span(loop: Sequence[Instruction]) -> str:
    places = [instruction.place for instruction in loop if instruction.place]
    if not places:
        return f"at {loop[0].address:#06x}"
    file = Counter(place.file for place in places).most_common(1)[0][0]
    own = sorted(place for place in places if place.file == file)
    return f"{own[0]}-{own[-1].line}" if own[0] != own[-1] else str(own[0])
