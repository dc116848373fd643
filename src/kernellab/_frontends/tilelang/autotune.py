"""Takes the place of TileLang's autotuner, which could time nothing on a fake GPU."""

from typing import Any

from kernellab._binaries.launch_log import NeedsGpu
from kernellab._libraries import tilelang as internals
from kernellab._model.errors import NotInstalled, UsageError
from kernellab._model.problem import plain_config

_OPTIONS = "pass_configs"


def first_that_builds(tuner: Any, *_: object, **__: object) -> Any:
    """Spaces of hundreds are usual, and nvcc takes seconds for each, so the rest are left."""
    positional, keywords = internals.search_arguments.of(tuner) or ((), ())
    space = tuner.configs
    configs = list(space(*positional, **dict(keywords)) if callable(space) else space)
    if not configs:
        raise ValueError("The autotuner has no configurations.")
    names = list(internals.search_parameters.of(tuner) or ())
    compile_kernel, _elaborate = internals.search_compilers(tuner)
    if configs[0].keys() & {*names[: len(positional)], *dict(keywords)}:  # The caller has chosen.
        return _result(compile_kernel(), None)
    errors = []
    for config in configs:
        given = {name: value for name, value in config.items() if name != _OPTIONS}
        try:
            kernel = compile_kernel(
                **given, **{internals.options_keyword.get(): config.get(_OPTIONS)}
            )
            kernel.adapter.executable.require_room()
        except (NeedsGpu, NotInstalled, UsageError):
            raise
        except Exception as error:  # TileLang, too, passes over these.
            errors.append(error)
        else:
            kernel.adapter.executable.config = plain_config(config)
            return _result(kernel.update_tuner_result(1.0, config, 1.0), config)
    raise errors[0]


def _result(kernel: Any, config: dict[str, Any] | None) -> Any:
    """Host functions print the latencies, and divide by them."""
    source = kernel.get_kernel_source()
    return internals.search_result(1.0, config, 1.0, source, kernel.prim_func, kernel)
