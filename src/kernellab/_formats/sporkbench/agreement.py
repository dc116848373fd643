"""Holds a manifest's entry against what the proc's header declares."""

import itertools
import math
import operator

from kernellab._formats.sporkbench.manifest import TENSORS, Entry
from kernellab._frontends.exo.procs import Parameter, Proc
from kernellab._model.errors import suggest

_AXES = {"gemm": ("LMK", "LKN", "LMN"), "gemv": ("MK", "K", "M")}
_PRIMES = {"L": 2, "M": 3, "N": 5, "K_split": 7, "K_cluster": 11, "K": 77}


def proc_of(entry: Entry, procs: dict[str, Proc]) -> Proc:
    if entry.proc not in procs:
        entry.fail("proc", f"the source exports no such proc. {suggest(entry.proc, procs)}")
    proc, tensors = procs[entry.proc], TENSORS[entry.algorithm]
    declared = f"The header declares {proc}."
    if len(entry.args) != len(proc.parameters):
        count = len(proc.parameters)
        entry.fail("args", f"it lists {len(entry.args)}, and the proc takes {count}. {declared}")
    pairs = list(zip(entry.args, proc.parameters, strict=True))
    for role, parameter in pairs:
        if not (parameter.is_data if role in tensors else parameter.kind == "size"):
            entry.fail("args", f"'{role}' cannot be its '{parameter.declaration}'. {declared}")
        if role == tensors[-1] and parameter.is_const:
            entry.fail("args", f"the proc never writes to what is listed as '{role}'. {declared}")
    sizes = {parameter.name: _PRIMES[role] for role, parameter in pairs if role not in tensors}
    for index, (role, letter) in enumerate(zip(tensors, "ABC", strict=True)):
        parameter = dict(pairs)[role]
        if parameter.dtype != entry.types[index]:
            why = f"it is {entry.types[index]}, and the proc takes {parameter.dtype}."
            entry.fail(f"{letter}_type", f"{why} {declared}")
        axes = [a for a in _AXES[entry.algorithm][index] if a != "L" or "L" in entry.args]
        turned = [*axes[:-2], *axes[:-3:-1]]
        stored, other = (turned, axes) if entry.majors[index] == "col" else (axes, turned)
        if not _may_hold(parameter, sizes, stored):
            is_major = entry.algorithm == "gemm" and _may_hold(parameter, sizes, other)
            entry.fail(
                f"{letter}_major" if is_major else "args",
                f"{role} would be stored as [{', '.join(stored)}], and the proc has "
                f"{parameter.name}[{', '.join(parameter.shape or ())}]. "
                f"Check the majors, and the order of args. {declared}",
            )
    return proc


def _may_hold(parameter: Parameter, sizes: dict[str, int], axes: list[str]) -> bool:
    """Axes may be split or merged. A shape of more than products of sizes is not judged."""
    factors = [[word.strip() for word in axis.split("*")] for axis in parameter.shape or ()]
    if parameter.shape is None or any(word not in sizes for axis in factors for word in axis):
        return True
    lengths = [math.prod(sizes[word] for word in axis) for axis in factors]
    declared, meant = _strides(lengths), _strides([_PRIMES[axis] for axis in axes])
    return max(declared) == max(meant) and all(
        a % b == 0 or b % a == 0 for a in declared for b in meant
    )


def _strides(lengths: list[int]) -> list[int]:
    return list(itertools.accumulate(reversed(lengths), operator.mul, initial=1))
