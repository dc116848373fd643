"""Listing the configurations of `@triton.autotune`, and forcing one, from outside the kernel."""

import itertools
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from kernellab._binaries.config_choice import SOURCE, Chooser, choosing
from kernellab._frontends.triton.kept_kernels import KeptKernel, libentries_keeping_in, on_relaunch
from kernellab._libraries.triton import autotuner_run
from kernellab._model.errors import Unsupported
from kernellab._model.problem import MAX_CONFIGS, Config, plain_config

_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")


def values_of(config: Any) -> Config:
    """A `triton.Config` as the keywords of a launch."""
    values = {**config.kwargs, **{name: getattr(config, name) for name in _OPTIONS}}
    if values["num_ctas"] == 1:
        del values["num_ctas"]
    return {name: value for name, value in values.items() if value is not None}


def describe(config: Any) -> Config:
    """A `triton.Config` as plain data."""
    return plain_config(values_of(config))


def config_line(config: Config) -> str:
    """The source of the `triton.Config` that `describe` gave this for."""
    if config.keys() == {SOURCE}:
        return str(config[SOURCE])
    constants = {name: value for name, value in config.items() if name not in _OPTIONS}
    options = "".join(f", {name}={config[name]!r}" for name in _OPTIONS if name in config)
    return f"triton.Config({constants!r}{options})"


def _choosing(
    choose: Callable[[Any, Callable[[], list[Any]]], Any], launch: bool
) -> AbstractContextManager[object]:
    """Inside, each autotuner launches only what `choose(tuner, candidates)` gives."""

    def run_one(run: Callable[..., Any], tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        def candidates() -> list[Any]:
            tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
            return list(tuner.prune_configs(kwargs))

        configs = tuner.configs
        if len(configs) == 1:
            return run(tuner, *args, **kwargs)
        tuner.configs = [choose(tuner, candidates)]
        try:
            return run(tuner, *args, **kwargs) if launch else None
        finally:
            tuner.configs = configs

    is_loaded = autotuner_run.is_loaded
    return autotuner_run.wrapped_in_subclasses(run_one) if is_loaded else nullcontext()


def list_configs(
    call: Callable[[], object], launch: bool = False, describe: Callable[[Any], Config] = describe
) -> list[Config]:
    """What the autotuners that `call` reaches would try. With `launch`, each runs its first.

    With several autotuned kernels, names read `kernel.NAME` and every combination is listed.
    """
    found: dict[str, list[Config]] = {}

    def first(tuner: Any, candidates: Callable[[], list[Any]]) -> Any:
        configs = candidates()
        found.setdefault(tuner.base_fn.__name__, [describe(config) for config in configs])
        return configs[0]

    def first_of(kernel: str, configs: list[Config]) -> int:
        found.setdefault(kernel, configs)
        return 0

    with (
        _choosing(first, launch),
        choosing(Chooser(first_of, launch, may_search=False)),
        libentries_keeping_in({}),
        on_relaunch(lambda tuner: first(tuner, lambda: tuner.configs)),
    ):
        call()
    if len(found) <= 1:
        return next(iter(found.values()), [])
    spaces = [
        [{f"{kernel}.{name}": value for name, value in config.items()} for config in configs]
        for kernel, configs in found.items()
    ]
    rows = itertools.islice(itertools.product(*spaces), MAX_CONFIGS + 1)
    return [{name: value for part in row for name, value in part.items()} for row in rows]


def covering(configs: list[Config], ignored: Collection[str] = ()) -> Iterator[Config]:
    """Of the combinations of several autotuners, enough to have each one's every choice."""
    seen: set[tuple[str, str]] = set()
    for config in configs:
        choices: dict[str, Config] = {}
        for key, value in config.items():
            kernel, _, name = key.rpartition(".")
            choices.setdefault(kernel, {}).update({} if name in ignored else {name: value})
        if fresh := {(kernel, repr(choice)) for kernel, choice in choices.items()} - seen:
            seen |= fresh
            yield config


def distinct_when_interpreted(configs: list[Config]) -> list[Config]:
    """The interpreter takes no notice of warps and stages."""
    return list(covering(configs, _OPTIONS))


class Forcing:
    """Makes autotuners launch one of the configurations of `list_configs`, and not search."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._found: dict[int, Any] = {}
        self._kept: dict[object, Any] = {}

    @contextmanager
    def applied(self) -> Iterator[None]:
        with (
            _choosing(self._choose, launch=True),
            choosing(Chooser(self._index)),
            libentries_keeping_in(self._kept),
            on_relaunch(self._require_asked),
        ):
            yield

    def _require_asked(self, tuner: Any) -> None:
        if id(tuner) not in self._found:
            raise KeptKernel(
                f"Its host function keeps the compiled {tuner.base_fn.__name__}, and does not ask "
                "the autotuner again."
            )

    def _choose(self, tuner: Any, candidates: Callable[[], list[Any]]) -> Any:
        if id(tuner) not in self._found:
            configs = candidates()
            index = self._index(tuner.base_fn.__name__, list(map(describe, configs)))
            self._found[id(tuner)] = configs[index]
        return self._found[id(tuner)]

    def _index(self, kernel: str, configs: list[Config]) -> int:
        prefix = f"{kernel}."
        own = {k.removeprefix(prefix): v for k, v in self._config.items() if k.startswith(prefix)}
        if (wanted := own or self._config) not in configs:
            raise Unsupported(f"The autotuner does not offer {wanted}. Tune it again.")
        return configs.index(wanted)
