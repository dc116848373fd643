"""One sample of one contestant: a call on fresh buffers whose outputs are checked too."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from kernellab._check.contestant import Contestant
from kernellab._check.examiner import Examiner
from kernellab._check.failures import Failure, Wrong
from kernellab._check.rig import Call
from kernellab._model.options import Options
from kernellab._runtimes.protocols import Sample, Timer

_STEADY_SECONDS = 0.6
_STEADY_CALLS = 20
_QUEUED_SECONDS = 0.02


class Dropped(Exception):
    def __init__(self, contestant: Contestant, failure: Failure) -> None:
        super().__init__(str(failure))
        self.contestant, self.failure = contestant, failure


class Sampler:
    def __init__(self, examiner: Examiner, timer: Timer, options: Options) -> None:
        self.timer = timer
        self.joules: dict[Contestant, list[float]] = defaultdict(list)
        self._rig, self._runtime, self._options = examiner.rig, examiner.rig.runtime, options
        # Inputs change from round to round, so the last call's answer is never the right one.
        self._trials = examiner.first_trials(2 if examiner.oracle.has_room else 1)

    def __call__(self, contestant: Contestant, turn: int) -> Sample:
        trial = self._trials[turn % len(self._trials)]
        try:
            call = self._rig.load(contestant, trial)
            with self._rig.blaming(contestant, "being timed"):
                if self._options.sustained:
                    return self._steady(call)
                if self._options.cache == "warm":
                    self._rig.confirm(call, self._finished(call.stage()))
                    call = self._rig.load(contestant, trial)
                staged = call.stage()
                if self._options.cache == "cold":
                    self._runtime.chill()
                return self.timer.sample(staged, lambda back: self._rig.confirm(call, back))
        except Failure as failure:
            if type(failure) is Wrong:
                failure = Wrong(f"It was right while checked, and wrong while timed.\n{failure}")
            raise Dropped(contestant, failure) from None

    def peak_bytes(self, contestant: Contestant) -> int | None:
        """What one call allocates through torch, its outputs included."""
        if not (gauges := self._runtime.gauges):
            return None
        call = self._rig.load(contestant, self._trials[0])
        try:
            with self._rig.blaming(contestant, "being timed"):
                return gauges.peak_bytes(call.stage())
        except Failure as failure:
            raise Dropped(contestant, failure) from None

    def _finished(self, staged: Callable[[], object]) -> object:
        returned = staged()
        self._runtime.synchronize()
        return returned

    def _steady(self, call: Call) -> Sample:
        """Loads the card until its clock has settled, and times the calls that follow at once."""
        staged = call.stage(again=True)
        start = time.perf_counter()
        self._finished(staged)
        batch = max(1, int(_QUEUED_SECONDS / (time.perf_counter() - start)))
        rates: list[float] = []

        def load() -> None:
            begin, calls = time.perf_counter(), 0
            while time.perf_counter() - begin < _STEADY_SECONDS:
                for _ in range(batch):
                    staged()
                self._runtime.synchronize()
                calls += batch
            rates.append(calls / (time.perf_counter() - begin))

        def burst() -> object:
            for _ in range(_STEADY_CALLS - 1):
                staged()
            return staged()

        def inspect(returned: object) -> None:
            if not call.contestant.task.mutated:
                self._rig.confirm(call, returned)

        watts = None
        if gauges := self._runtime.gauges:
            watts = gauges.watts_during(load)
        else:
            load()
        sample = self.timer.sample(burst, inspect)
        if call.contestant.task.mutated:  # Updates have piled up, so one more call is judged.
            call = self._rig.load(call.contestant, call.trial)
            self._rig.confirm(call, self._finished(call.stage()))
        if watts:
            self.joules[call.contestant].append(watts / rates[0])
        times = ("busy_us", "span_us", "host_us", "wall_us")
        each = {name: getattr(sample, name) / _STEADY_CALLS for name in times}
        return replace(sample, parts=sample.parts[: len(sample.parts) // _STEADY_CALLS], **each)
