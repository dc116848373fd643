"""Keeps the sizes that the lab chooses within what the reference can do in a moment.

A signature does not show that attention's scores grow with the square of its length, or that a
scan takes a step for each element. So the reference is counted at smaller sizes first.
"""

import math
from dataclasses import dataclass, field

from torch.nn.attention import SDPBackend, sdpa_kernel

from kernellab._check.inputs import NORMAL, draw
from kernellab._check.op_counter import OpCounter
from kernellab._check.oracle import require_intact
from kernellab._check.reference import Reference
from kernellab._check.sizes import Sizes
from kernellab._model.cases import Case
from kernellab._model.task import Task
from kernellab._runtimes.protocols import Runtime

CPU_ELEMENTS, _GPU_ELEMENTS = 2**25, 2**28
_FLOPS_AN_ELEMENT = 64
_MOST_OPERATIONS = 10_000
_FIRST_CAP, _GROWTH = 64, 4


@dataclass
class Budget:
    runtime: Runtime
    _shares: dict[str, float] = field(default_factory=dict)

    def fitted(self, case: Case, sizes: Sizes) -> Case | None:
        """The case itself, or one with its longest axes cut to just over a power of four."""
        longest = max((int(case.values[axis]) for axis in sizes.axes), default=0)
        if any(case.values[axis] == 0 for axis in sizes.axes):
            return case if self._share(Task.of(sizes.problem, case)) <= 1 else None
        cap, before, last = _FIRST_CAP, 0.0, None
        while longest > _FIRST_CAP * _GROWTH + 1 and cap + 1 < longest:
            if capped := sizes.capped(case, cap + 1):
                share = self._share(Task.of(sizes.problem, capped))
                growth = share / before if before else _GROWTH
                steps = math.log(min(longest, cap * _GROWTH) / cap, _GROWTH)
                if share * growth**steps > 1:
                    return capped if share <= 1 else last or capped
                before, last = share, capped
            cap *= _GROWTH
        return case

    def _share(self, task: Task) -> float:
        """Of the budget, for one run of the reference."""
        if (key := repr(task.case.values)) in self._shares:
            return self._shares[key]
        counter, device = OpCounter(), self.runtime.device
        try:
            inputs = draw(task, NORMAL, 0, device)
            with sdpa_kernel(SDPBackend.MATH), counter:  # As it runs in float64.
                Reference(task, device)(inputs, 0)
            self.runtime.synchronize()
        except Exception as error:  # The check will say what is wrong.
            require_intact(self.runtime, task, error)
            if 0 in (task.case.values[axis] for axis in task.problem._parsed.axes):
                return math.inf  # It takes no empty batch, so neither need a kernel.
        elements = max(counter.elements + counter.flops // _FLOPS_AN_ELEMENT, task.largest_numel)
        most = CPU_ELEMENTS if device.type == "cpu" else _GPU_ELEMENTS
        return self._shares.setdefault(key, max(elements / most, counter.count / _MOST_OPERATIONS))
