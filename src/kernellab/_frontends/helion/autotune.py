"""Which configuration a Helion kernel launches: the lab's choice, wherever the lab has one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from kernellab._binaries import config_choice
from kernellab._binaries.config_choice import SOURCE
from kernellab._libraries import helion as internals


@contextmanager
def choosing() -> Iterator[None]:
    with internals.call.wrapped(_call), internals.bound_call.wrapped(_bound_call):
        yield


def _call(call: Callable[..., Any], kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not config_choice.current():
        return call(kernel, *args, **kwargs)
    args = kernel.normalize_args(*args, **kwargs)  # Its fast path would launch an earlier winner.
    return kernel.bind(args)(*args)


def _bound_call(call: Callable[..., Any], bound: Any, /, *args: Any) -> Any:
    """The lab's choice is not left in the kernel, which may yet search for itself."""
    chooser, configs = config_choice.current(), bound.kernel.configs
    if chooser and len(configs) > 1:
        index = chooser.choose(bound.kernel.name, [{SOURCE: repr(each)} for each in configs])
        idle = {} if chooser.launches else {internals.LAUNCHER_KEYWORD: lambda *_, **__: None}
        return bound.compile_config(configs[index])(*args, **idle)
    if chooser and not chooser.may_search and internals.settled_config(bound) is None:
        return bound.compile_config(first_config(bound))(*args)
    return call(bound, *args)


def first_config(bound: Any) -> Any:
    return (bound.kernel.configs or [bound.config_spec.default_config()])[0]


def without_searching(bound: Any, *_: object, **__: object) -> Any:
    """Takes the place of Helion's search where nothing can be timed."""
    bound.set_config(config := first_config(bound))
    return config


def searching_here(search: Callable[..., Any], bound: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Helion would start a process for every shape that it times its `configs` at."""
    if not bound.kernel.configs:  # A full search must outlive a candidate that hangs.
        return search(bound, *args, **kwargs)
    with mock.patch.object(bound.settings, "autotune_benchmark_subprocess", False):
        return search(bound, *args, **kwargs)
