"""What `profile` prints: a few lines for each launch."""

import textwrap
from collections.abc import Iterator, Sequence

from kernellab._codegen.counters import Counters
from kernellab._report import words
from kernellab._report.tables import WIDTH, shortened

_SHOWN_LAUNCHES = 4
_SHOWN_UNITS = 3


def describe_launches(launches: Sequence[Counters]) -> Iterator[str]:
    """The longest first."""
    ranked = sorted(launches, key=lambda launch: -launch.time_us)
    for launch in ranked[:_SHOWN_LAUNCHES]:
        first, *rest = _describe(launch)
        lines = textwrap.wrap(first, WIDTH, subsequent_indent="  ", break_on_hyphens=False)
        yield "\n".join([*lines, *(shortened(f"  {line}") for line in rest)])
    if rest_us := sum(launch.time_us for launch in ranked[_SHOWN_LAUNCHES:]):
        yield f"{len(ranked) - _SHOWN_LAUNCHES} shorter launches take {words.duration(rest_us)}."


def _describe(launch: Counters) -> Iterator[str]:
    (unit, share), *others = list(launch.units.items())[:_SHOWN_UNITS]
    name = f"{words.kernel_name(launch.kernel)}, {words.duration(launch.time_us)}"
    if launch.bound == "latency":
        yield f"{name}: latency-bound. No unit is busy; the busiest is {unit}, at {share:.0%}."
    else:
        yield f"{name}: {launch.bound}-bound. Busiest: {unit}, at {share:.0%} of peak."
    occupancy = f" Occupancy: {launch.occupancy:.0%}." if launch.occupancy is not None else ""
    yield f"Then: {', '.join(f'{unit} {share:.0%}' for unit, share in others)}.{occupancy}"
    if launch.bound == "latency" and launch.waves is not None and launch.waves < 0.8:
        yield f"The grid is small: {launch.waves:.0%} of the blocks that the GPU can hold at once."
    if excess := launch.bank_conflicts:
        yield f"Bank conflicts: shared memory takes {excess.factor:.1f}× the passes that it needs"
        yield from _at(excess.source)
    if excess := launch.uncoalesced:
        yield f"Uncoalesced access: global memory moves {excess.factor:.1f}× the sectors it needs"
        yield from _at(excess.source)
    for stall in launch.stalls:
        yield f"Warps spend {stall.share:.0%} of their time {stall.meaning} ({stall.reason})"
        yield from _at(stall.source)


def _at(source: str | None) -> list[str]:
    return [f"  most at {source}"] if source else []
