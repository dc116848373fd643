"""Shares the time of an undisturbed step among the launches that were timed one by one."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

from kernellab._bench.context import parts_of
from kernellab._model.run import Part
from kernellab._program.call_tree import Launch
from kernellab._runtimes.protocols import Timed
from kernellab._stats.estimates import central


def attribute(
    recordings: Sequence[Sequence[Launch]], steps: Sequence[Timed], step_us: float
) -> list[Part]:
    """Sets `time_us` in the last recording. Returns the kernels that none of its launches ran."""
    if parts := parts_of(steps):
        busy_us = min(central([step.busy_us for step in steps]), step_us)
        return _by_kernel(recordings[-1], parts, busy_us)
    last = recordings[-1]
    alike = [each for each in recordings if [a.name for a in each] == [b.name for b in last]]
    times_us = [
        statistics.median(x.timed.busy_us for x in same) for same in zip(*alike, strict=True)
    ]
    scale = min(1, step_us / (sum(times_us) or step_us))
    for launch, time_us in zip(last, times_us, strict=True):
        launch.time_us = time_us * scale
    return []


def _by_kernel(launches: Sequence[Launch], parts: Sequence[Part], busy_us: float) -> list[Part]:
    """Each kernel's time in the step goes to the launches that ran it, in their proportions."""
    seen: dict[str, list[tuple[Launch, float]]] = defaultdict(list)
    for launch in launches:
        for name, time_us in launch.timed.parts:
            seen[name].append((launch, max(time_us, 1e-3)))
    scale = busy_us / (sum(part.time_us for part in parts) or 1)  # Streams may overlap.
    unseen = []
    for part in parts:
        own, time_us = seen[part.name], part.time_us * scale
        share, total_us = min(1, len(own) / part.launches), sum(each for _, each in own)
        for launch, each_us in own:
            launch.time_us += share * time_us * each_us / total_us
        if share < 1:
            unseen.append(Part(part.name, part.launches - len(own), (1 - share) * time_us))
    return unseen
