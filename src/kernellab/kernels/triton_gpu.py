"""The GPU that Triton would launch on."""

import functools
from typing import NamedTuple

import triton


class Gpu(NamedTuple):
    """`sm` is 0 unless it is NVIDIA's."""

    sm: int
    multiprocessors: int


def current_gpu() -> Gpu:
    driver = triton.runtime.driver.active
    target = driver.get_current_target()
    sm = target.arch if target.backend == "cuda" else 0
    return Gpu(sm, _multiprocessors(driver.get_current_device()))


@functools.cache
def _multiprocessors(device: int) -> int:
    properties = triton.runtime.driver.active.utils.get_device_properties(device)
    return int(properties["multiprocessor_count"])
