"""Capturing calls in a CUDA graph, and timing them there."""

import functools
import statistics
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import torch

from kernellab._runtimes.portable import tick_us

T = TypeVar("T")

_PROBE_KERNELS, _PROBES = 8, 7


def captured(stage: Callable[[], Callable[[], T]]) -> tuple[torch.cuda.CUDAGraph, T]:
    """The graph, which may be empty, and what the captured call returned. `stage` gives a call."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        stage()()  # Libraries make a workspace for each stream.
        stream.synchronize()
        free_bytes, total_bytes = torch.cuda.mem_get_info()
        if 2 * free_bytes < total_bytes:  # During a capture, the allocator cannot free its cache.
            torch.cuda.empty_cache()
        graph.capture_begin()
        try:
            returned = stage()()
        except BaseException:
            with suppress(RuntimeError):
                graph.capture_end()
            raise
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            graph.capture_end()
    return graph, returned


class GraphTimer:
    """Times the second part of a graph, between two events that are nodes of it.

    So neither the graph's launch nor a profiler's hooks are counted. What the events themselves
    take is measured once, and subtracted.
    """

    name = "events"
    warning: str | None = None

    def __init__(self, device: torch.device) -> None:
        event: Callable[..., torch.cuda.Event] = torch.cuda.Event
        self._start, self._end = (event(enable_timing=True, external=True) for _ in range(2))
        self._floor_us, tiny = 0.0, torch.zeros(1, device=device)

        def probe(count: int) -> list[float]:
            graph = self.captured(
                lambda: (tiny.zero_, lambda: [tiny.zero_() for _ in range(count)])
            )
            return [self.replayed_us(graph[0]) for _ in range(_PROBES)]

        short, long = probe(_PROBE_KERNELS), probe(2 * _PROBE_KERNELS)
        self.resolution_us = tick_us([*short, *long])
        self._floor_us = max(0.0, 2 * statistics.median(short) - statistics.median(long))

    def captured(
        self, stage: Callable[[], tuple[Callable[[], object], Callable[[], T]]]
    ) -> tuple[torch.cuda.CUDAGraph, object, T]:
        """`stage` gives the two parts. Returns the graph, and what each part returned."""

        def marked(first: Callable[[], object], second: Callable[[], T]) -> tuple[object, T]:
            before = first()
            self._start.record()
            returned = second()
            self._end.record()
            return before, returned

        graph, returned = captured(lambda: functools.partial(marked, *stage()))
        return graph, *returned

    def replayed_us(self, graph: torch.cuda.CUDAGraph) -> float:
        graph.replay()
        torch.cuda.synchronize()
        return max(0.0, 1e3 * float(self._start.elapsed_time(self._end)) - self._floor_us)


graph_timer = functools.cache(GraphTimer)
