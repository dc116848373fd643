"""Saves the call that a check found wrong, as bundles."""

from kernellab._check.bound_impl import BoundImpl
from kernellab._check.checker import Checker
from kernellab._check.failures import Failure, Wrong
from kernellab._check.vectors import TestVector
from kernellab._model.capture import Request
from kernellab._model.errors import Unsupported
from kernellab._toolchains import packages

_MOST_LAUNCHES = 16


def save_call(checker: Checker, bound: BoundImpl, failure: Failure, out: str) -> list[str]:
    """Makes the call once more, under a capture. Returns notes on what became of it."""
    if checker.buffers.runtime.info.kind != "cuda" or bound.queue:
        return ["The call was not saved: a bundle holds a launch on a CUDA GPU."]
    remark = f"{bound.impl.name} at {bound.task.case}: {failure.verdict}. {failure}"
    try:
        packages.require("cuda.bindings", "cupti")
        from kernellab._replay.capture.capturer import Capturer
        from kernellab._runtimes.cuda.intercepting import interceptor

        capturer = Capturer(Request(out=out, count=_MOST_LAUNCHES, remark=remark))
        call = checker.buffers.load(bound, _failing_vector(checker, bound), margins=True)
        with checker.buffers.blaming(bound, "being saved"):
            staged = call.stage()
            interceptor().listen(capturer)
            try:
                staged()
            finally:
                interceptor().listen(None)
    except (Failure, Unsupported, RuntimeError) as error:  # After a fault the GPU is lost.
        return [f"The call was not saved. {str(error).splitlines()[0]}"]
    notes = [f"Its launch is saved in {saved.folder}." for saved in capturer.tally.saved]
    return [*notes, *capturer.tally.refused] or ["The call was not saved: it launches no kernel."]


def _failing_vector(checker: Checker, bound: BoundImpl) -> TestVector:
    """The first serves where no answer is wrong, as with a stray write or a rare race."""
    for vector in filter(None, map(checker.source.vector, range(checker.source.count))):
        results = checker.buffers.run(checker.buffers.load(bound, vector, margins=True))
        try:
            checker.compare(vector, results)
        except Wrong:
            return vector
    return checker.source.first(1)[0]
