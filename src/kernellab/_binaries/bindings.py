"""The binding contract: which (set, binding) slot each argument of a Vulkan kernel is found at.

It is one value. The kernel's decorations and the host's descriptor sets are both made from it.
"""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from kernellab._files.tracebacks import describe_error
from kernellab._model.errors import Unsupported, UsageError, suggest

MAX_BINDING = 65_535
"""Vulkan states no limit, but drivers allocate for every number below the highest."""


class Slot(NamedTuple):
    set: int
    binding: int

    def __str__(self) -> str:
        return f"(set {self.set}, binding {self.binding})"


class Limits(NamedTuple):
    """How many descriptor sets a device binds at once, and storage buffers in all of them."""

    sets: int
    buffers: int


GUARANTEED = Limits(sets=4, buffers=4)

Contract = dict[str, Slot]
Slots = Mapping[str, Sequence[int]] | Sequence[Sequence[int]]
Policy = Callable[[list[str], Limits], Slots]
Bindings = str | Slots | Policy


def _sequential(names: list[str], limits: Limits) -> Slots:
    return [(0, index) for index in range(len(names))]


def _spread(names: list[str], limits: Limits) -> Slots:
    return [(index % limits.sets, index // limits.sets) for index in range(len(names))]


POLICIES: dict[str, Policy] = {"sequential": _sequential, "spread": _spread}


def read_bindings(given: Bindings) -> Slots | Policy:
    """A text is the name of a policy, or slots such as "a=0:1, b=2:0"."""
    if not isinstance(given, str):
        return given
    text = re.sub(r"\s*([=:])\s*", r"\1", given.strip())
    if text.lower() in POLICIES:
        return POLICIES[text.lower()]
    slots: dict[str, Sequence[int]] = {}
    for item in re.split(r"[,\s]+", text.strip(",")):
        if not (found := re.fullmatch(r"%?([\w.$-]+)=([0-9]{1,9}):([0-9]{1,9})", item)):
            raise UsageError(
                f"bindings: '{item}' is neither a slot, written name=set:binding, nor a policy. "
                + suggest(item, POLICIES)
            )
        if found[1] in slots:
            raise UsageError(f"bindings: '{found[1]}' is given two slots. Give it one.")
        slots[found[1]] = int(found[2]), int(found[3])
    return slots


def make_contract(names: list[str], chosen: Slots | Policy, limits: Limits) -> Contract:
    try:
        slots: Any = chosen(list(names), limits) if callable(chosen) else chosen
    except (UsageError, Unsupported):
        raise
    except Exception as error:
        raise UsageError(f"The policy for the bindings failed. {describe_error(error)}") from None
    if not isinstance(slots, Mapping):
        if not isinstance(slots, Sequence) or len(slots) > len(names):
            raise UsageError(f"bindings: give one (set, binding) for each of {', '.join(names)}.")
        slots = dict(zip(names, slots, strict=False))
    for name in slots:
        if name not in names:
            raise UsageError(
                f"bindings: there is no argument '{name}'. {suggest(str(name), names)}"
            )
    for name in names:
        if name not in slots:
            raise UsageError(f"bindings: '{name}' has no slot. Give it one: {name}=set:binding.")
    return {name: _slot(name, slots[name]) for name in names}


def _slot(name: str, given: object) -> Slot:
    match given:
        case [int(set_), int(binding)] if set_ >= 0 and 0 <= binding <= MAX_BINDING:
            return Slot(set_, binding)
    raise UsageError(
        f"bindings: '{name}' is given {given!r}. A slot is (set, binding): "
        f"two whole numbers from 0, the second at most {MAX_BINDING:,}."
    )


def require_distinct(contract: Contract, identities: Mapping[str, Hashable]) -> None:
    """Arguments may share a slot only if they are given the same thing."""
    first: dict[Slot, str] = {}
    for name, slot in contract.items():
        other = first.setdefault(slot, name)
        if identities[other] != identities[name]:
            raise UsageError(
                f"'{other}' and '{name}' are both at {slot}, and are given different values. "
                "Give each its own slot, or pass the same tensor for both."
            )


def require_within(contract: Contract, limits: Limits, uniform: Sequence[Slot] = ()) -> None:
    """Slots that hold uniform buffers do not count among the storage buffers."""
    storage: set[Slot] = set()
    for name, slot in contract.items():
        storage |= {slot} - set(uniform)
        if slot.set >= limits.sets:
            raise Unsupported(
                f"'{name}' is at {slot}, and the device binds only sets 0 to {limits.sets - 1}. "
                "Move it to a lower set."
            )
        if slot.binding > MAX_BINDING:
            raise Unsupported(f"'{name}' is at {slot}. Keep bindings to {MAX_BINDING:,} at most.")
        if len(storage) > limits.buffers:
            raise Unsupported(
                f"'{name}' at {slot} is storage buffer number {len(storage)}, and the device "
                f"gives a kernel only {limits.buffers}. Pack several arguments into one."
            )
