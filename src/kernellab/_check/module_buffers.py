"""What the check of a reference that is an `nn.Module` has to say of its buffers."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import torch

from kernellab._check.constant_weights import is_constant
from kernellab._check.failures import Wrong
from kernellab._check.vectors import CheckReport
from kernellab._model.call_form import CallForm
from kernellab._model.errors import first_few

_VARIED = (
    "The module's running statistics are constant, so the lab gave running_mean and running_var "
    "other values. A kernel must read them at each call.\n"
)
_NOT_RESET = (
    "The reference also updates {}, and starts each call from the values that it had before. A "
    "kernel that keeps such updates may differ for that reason alone.\n"
)


@contextmanager
def reporting_on_buffers(
    form: CallForm | None, unjudged: Collection[str], report: CheckReport
) -> Iterator[None]:
    """Surrounds the check of one implementation, during which `unjudged` may grow."""
    try:
        yield
    except Wrong as wrong:
        if form and form.varied:
            wrong.after(_VARIED)
        if unjudged:
            wrong.after(_NOT_RESET.format(first_few(sorted(unjudged))))
        raise
    if not form or not isinstance(form.module, torch.nn.Module):
        return
    if names := sorted(unjudged):
        report.unchecked = (
            f"Its results are right, but the reference also updates {first_few(names)}, which "
            "the lab could not judge. It judges registered buffers that keep their shape, and "
            "Python integers beside them, if they change in the call which is given as example=."
        )
    others = (*unjudged, *form.buffers, *form.varied)
    kept = [(n, b) for n, b in form.module.named_buffers() if n not in others and b.numel() > 1]
    if constant := [name for name, buffer in kept if is_constant(buffer)]:
        report.warnings.append(
            f"A kernel that ignores {first_few(constant)} may pass. Give the module's buffers "
            "values that are not constant."
        )
