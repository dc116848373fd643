"""Specialisation constants, as users give them."""

from collections.abc import Mapping

from kernellab._launch.formulas import Term, _split
from kernellab._model.errors import UsageError

Constants = str | Mapping[str, object] | Mapping[int, object]


def read_constants(given: Constants | None) -> dict[str, Term]:
    """Each is named or numbered. A text is such as "BIAS=0.5, 3=n // 2"."""
    if not isinstance(given, str):
        return {str(key): Term(value) for key, value in (given or {}).items()}
    items = [item.partition("=") for item in _split(given) if item]
    for key, _, formula in items:
        if not formula.strip():
            raise UsageError(f"constants: '{key}' has no value. Write it like BIAS=0.5, 3=n.")
    return {key.strip(): Term(formula) for key, _, formula in items}
