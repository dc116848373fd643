"""An implementation's first call without a GPU, which may have to reach Triton's interpreter."""

from collections.abc import Callable

from kernellab._check.bound_impl import BoundImpl
from kernellab._check.failures import Crashed, Refused, Wrong
from kernellab._frontends.triton import interpreter
from kernellab._frontends.triton.autotune import distinct_when_interpreted, list_configs
from kernellab._libraries.cutile import launch as cutile_launch
from kernellab._model.problem import Config


def attempt_without_a_gpu(bound: BoundImpl, attempt: Callable[[], None]) -> list[Config]:
    """Returns the configurations that its autotuners would choose among.

    A host function that insists on a GPU gets a second attempt, in which the CPU passes for one.
    """

    def listing() -> list[Config]:
        if bound.config and not bound.impl.tune:
            attempt()
            return []
        configs = list_configs(attempt, launch=True)
        return [] if bound.impl.tune else distinct_when_interpreted(configs)

    launches = interpreter.launches.count
    try:
        return listing()
    except (Crashed, Refused) as failure:
        if not (error := failure.__cause__) or (
            interpreter.launches.count > launches
            and not interpreter.host_keeps_failing(error, listing)
        ):
            raise
        needs_gpu = Refused(f"It needs a CUDA GPU. {failure}", "needs-gpu")
    bound.needs_fake_cuda = True
    try:
        configs = listing()
    except Wrong:
        if interpreter.launches.count > launches:
            raise
    except Crashed as crashed:  # cuTile's launch takes no fake stream.
        if not cutile_launch.is_loaded or not isinstance(crashed.__cause__, TypeError):
            raise
        raise needs_gpu from None
    if interpreter.launches.count == launches:
        raise needs_gpu
    return configs
