"""The timer on events inside a CUDA graph, which counts gaps and neither launch nor tracing."""

import statistics
from collections.abc import Callable
from functools import partial

import torch
from cuda.bindings import driver as cu

from kernellab._runtimes.cuda.driver import CudaError, ok, synchronize
from kernellab._runtimes.graphs import captured
from kernellab._runtimes.portable import tick_us
from kernellab._runtimes.protocols import Staged, TimedGraph

_PROBES, _SIDE_LAUNCHES = 9, 16
_EVENT_NODES = 2


class GraphEventTimer:
    """What two events take with nothing between them is measured once, and subtracted."""

    name = "events"
    warning: str | None = None

    def __init__(self) -> None:
        event: Callable[..., torch.cuda.Event] = torch.cuda.Event
        self._start, self._end = (event(enable_timing=True, external=True) for _ in range(2))
        self._floor_us, tiny = 0.0, torch.zeros(1, device="cuda")

        # Until a process has made about ten launches on side streams, the driver replays its
        # graphs with shorter gaps. Every graph must be timed in the state that lasts.
        for _ in range(_SIDE_LAUNCHES):
            with torch.cuda.stream(torch.cuda.Stream()):
                tiny.zero_()
        synchronize()

        def probe(part: Staged) -> list[float]:
            graph = self.captured(lambda: (tiny.zero_, part))
            return [graph.replayed_us() for _ in range(_PROBES)]

        empty = probe(lambda: None)
        self.resolution_us = tick_us([*empty, *probe(tiny.zero_)])
        self._floor_us = statistics.median(empty)

    def captured(self, stage: Callable[[], tuple[Staged, Staged]]) -> TimedGraph:
        def marked(lead_in: Staged, timed: Staged) -> tuple[object, object, list[str] | None]:
            kept = lead_in()
            self._start.record()
            returned = timed()
            self._end.record()
            return kept, returned, _lone_kernel()

        graph, (kept, returned, kernels) = captured(lambda: partial(marked, *stage()))

        def replayed_us() -> float:
            graph.replay()
            synchronize()
            return max(0.0, 1e3 * float(self._start.elapsed_time(self._end)) - self._floor_us)

        return TimedGraph(graph.replay, replayed_us, kept, returned, kernels)


def _lone_kernel() -> list[str] | None:
    """Of the graph that is being captured, if it has one kernel or nothing beside its events."""
    if not torch.cuda.is_current_stream_capturing():
        return None
    graph = ok(cu.cuStreamGetCaptureInfo(torch.cuda.current_stream().cuda_stream))[2]
    if (count := ok(cu.cuGraphGetNodes(graph))[1]) > _EVENT_NODES + 1:
        return None
    kinds = cu.CUgraphNodeType
    for node in ok(cu.cuGraphGetNodes(graph, count))[0]:
        if (kind := ok(cu.cuGraphNodeGetType(node))) == kinds.CU_GRAPH_NODE_TYPE_KERNEL:
            try:
                return [ok(cu.cuFuncGetName(ok(cu.cuGraphKernelNodeGetParams(node)).func)).decode()]
            except CudaError:  # A kernel of a library may have no function.
                return None
        if kind != kinds.CU_GRAPH_NODE_TYPE_EVENT_RECORD:
            return None
    return []
