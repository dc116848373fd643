"""Capturing a call in a CUDA graph."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import torch

T = TypeVar("T")


def captured(stage: Callable[[], Callable[[], T]]) -> tuple[torch.cuda.CUDAGraph, T]:
    """The graph, which may be empty, and what the captured call returned. `stage` gives a call."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())  # The inputs may still be on their way.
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
