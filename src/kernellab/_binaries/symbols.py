"""The names of kernels."""

import re


def kernel_name(symbol: str) -> str:
    """The last name in a C++ symbol's qualified name: enough to tell a call's kernels apart."""
    if not (prefix := re.match(r"_ZN?", symbol)):
        return symbol[:60]
    name, at = symbol, prefix.end()
    while length := re.match(r"\d+", symbol[at:]):
        at += length.end() + int(length[0])
        name = symbol[at - int(length[0]) : at]
    return name[:60]


def unmangled(symbol: str) -> str:
    """The name of a C++ function that is in no namespace. Any other symbol stays as it is."""
    found = re.match(r"_Z([0-9]{1,4})(.*)", symbol)
    return found[2][: int(found[1])] if found else symbol
