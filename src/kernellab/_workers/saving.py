"""Saves the call that a check found wrong, as bundles."""

from kernellab._check.contestant import Contestant
from kernellab._check.examiner import Examiner
from kernellab._check.failures import Failure, Wrong
from kernellab._check.trial import Trial
from kernellab._model.capture import Request
from kernellab._model.errors import Unsupported
from kernellab._toolchains import packages

_MOST_LAUNCHES = 16


def save_call(examiner: Examiner, contestant: Contestant, failure: Failure, out: str) -> list[str]:
    """Makes the call once more, under a capture. Returns notes on what became of it."""
    if examiner.rig.runtime.card.kind != "cuda" or contestant.queue:
        return ["The call was not saved: a bundle holds a launch on a CUDA card."]
    remark = f"{contestant.impl.name} at {contestant.task.case}: {failure.verdict}. {failure}"
    try:
        packages.require("cuda.bindings", "cupti")
        from kernellab._replay.capture.capturer import Capturer
        from kernellab._runtimes.cuda.intercepting import interceptor

        capturer = Capturer(Request(out=out, count=_MOST_LAUNCHES, remark=remark))
        call = examiner.rig.load(contestant, _failing_trial(examiner, contestant), margins=True)
        with examiner.rig.blaming(contestant, "being saved"):
            staged = call.stage()
            interceptor().listen(capturer)
            try:
                staged()
            finally:
                interceptor().listen(None)
    except (Failure, Unsupported, RuntimeError) as error:  # After a fault the card is lost.
        return [f"The call was not saved. {str(error).splitlines()[0]}"]
    notes = [f"Its launch is saved in {saved.folder}." for saved in capturer.tally.saved]
    return [*notes, *capturer.tally.refused] or ["The call was not saved: it launches no kernel."]


def _failing_trial(examiner: Examiner, contestant: Contestant) -> Trial:
    """The first trial stands in where no answer is wrong, as with a stray write or a rare race."""
    for index in range(len(examiner.oracle.families)):
        if trial := examiner.oracle.trial(index):
            call = examiner.rig.load(contestant, trial, margins=True)
            with examiner.rig.blaming(contestant, "being saved"):
                returned = call.stage()()
            try:
                trial.judge(contestant.results(returned, call.tensors))
            except Wrong:
                return trial
    return examiner.first_trials(1)[0]
