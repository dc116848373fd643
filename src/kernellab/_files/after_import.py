"""Patching a library once it is imported, where importing it for everyone would take too long."""

import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType


class _Finder:
    """Leaves the finding to the others."""

    def __init__(self, module: str, then: Callable[[], object]) -> None:
        self._module, self._then, self._is_asking = module, then, False

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != self._module or self._is_asking or name in sys.modules:
            return None
        self._is_asking = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_asking = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                self._then()

            vars(spec.loader)["exec_module"] = execute_and_patch
        return spec


@contextmanager
def after_import(
    module: str, patches: Callable[[], AbstractContextManager[object]]
) -> Iterator[None]:
    """Inside, `patches` hold from the moment that the module has been imported."""
    with ExitStack() as stack:
        if sys.modules.get(module):
            stack.enter_context(patches())
        else:
            sys.meta_path.insert(
                0, finder := _Finder(module, lambda: stack.enter_context(patches()))
            )
            stack.callback(sys.meta_path.remove, finder)
        yield
