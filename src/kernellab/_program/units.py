"""Which calls of a step are the rows of its trace: those that one kernel could replace."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from torch.overrides import get_testing_overrides

from kernellab._check.examples.arguments import free_name, parameters_of
from kernellab._model.trace import Kind
from kernellab._program.call_tree import Launch, Node, Value, values_in
from kernellab._program.traffic import Access, total_bytes

MOST_LAUNCHES = 48


@dataclass
class Unit:
    """A call with all that it called, or else one launch that stands alone in `node`."""

    node: Node
    forward: list[Launch]
    backward: list[Launch]
    alone: Launch | None = None

    @property
    def name(self) -> str:
        return self.alone.name if self.alone else self.node.name

    @property
    def target(self) -> str | None:
        return None if self.alone else self.node.target

    @property
    def kind(self) -> Kind:
        if self.node.kind != "torch" and not self.alone:
            return "operator" if self.node.kind == "autograd" else "function"
        kinds = (launch.kind for launch in self.forward if launch.kind != "operator")
        return next(kinds, "operator")

    @property
    def caller(self) -> str | None:
        node = self.node if self.alone else self.node.parent
        return node.name if node and node.name else None

    @cached_property
    def operands(self) -> dict[str, Value]:
        """The tensors from outside that it uses, under the best names that there are."""
        if self.alone:
            return self.alone.operands
        used: dict[Value, None] = {}
        made: set[Value] = set()
        for node in self.node.walk():
            given = [v for launch in node.launches for v in launch.operands.values()]
            used |= {v: None for v in (*values_in(node.call), *given) if v not in made}
            made |= set(values_in(node.result)) if node.call else set()
        named = _named_operands(self.node)
        names = {value: name for name, value in reversed(named.items())}
        operands: dict[str, Value] = {}
        for value in dict.fromkeys([*(v for v in named.values() if v in used), *used]):
            operands[free_name(names.get(value, "x"), operands)] = value
        return operands

    @property
    def nbytes(self) -> int:
        """What it must read and write, if nothing in between went through memory."""
        returned = {value.access.memory for value in values_in(self.node.result)}
        return _traffic(self.forward, None if self.alone else returned)

    @property
    def backward_bytes(self) -> int:
        """It reads its inputs and the results' gradients, and writes the inputs' gradients."""
        if not self.forward or len(self.backward) == 1:
            return _traffic(self.backward, None)
        gradients = [value.access for value in self.operands.values() if value.requires_grad]
        return min(self.nbytes + total_bytes(gradients), _traffic(self.backward, None))


def _traffic(launches: list[Launch], returned: set[int] | None) -> int:
    """With no `returned`, all that is written counts."""
    reads: list[Access] = []
    writes: list[Access] = []
    for launch in launches:
        inside = {access.memory for access in writes}
        reads += [access for access in launch.reads if access.memory not in inside]
        writes += launch.writes
    read = {access.memory for access in reads}
    used = {access.memory for launch in launches for access in launch.reads}
    kept = [
        w for w in writes if returned is None or w.memory in returned | read or w.memory not in used
    ]
    return total_bytes(reads) + total_bytes(kept)


def _named_operands(node: Node) -> dict[str, Value]:
    if not node.call:
        return node.arguments
    func, args, kwargs = node.call
    names = [p.name for p in parameters_of(get_testing_overrides().get(func, func))]
    given = dict(zip(names, args, strict=False)) | kwargs
    return {
        ("x" if name in ("self", "input") else name) + (f"_{at}" if len(values) > 1 else ""): value
        for name, argument in given.items()
        for values in [values_in(argument)]
        for at, value in enumerate(values)
    }


def units_of(node: Node) -> Iterator[Unit]:
    nodes = list(node.walk())
    forward = [launch for each in nodes for launch in each.launches]
    backward = [launch for each in nodes for launch in each.backward]
    if not forward and not backward:
        return
    if node.kind in ("torch", "autograd", "optimizer") or _is_one_row(node, nodes, forward):
        yield Unit(node, sorted(forward, key=lambda launch: launch.number), backward)
        return
    yield from (Unit(node, [launch], [], launch) for launch in node.launches)
    if node.backward:
        yield Unit(Node(node.name, "autograd", node.parent), [], node.backward)
    for child in node.children:
        yield from units_of(child)


def _is_one_row(node: Node, nodes: list[Node], launches: list[Launch]) -> bool:
    """A function is one row unless it is a layer, or only passes a call on."""
    if node.kind == "step" or len(launches) > MOST_LAUNCHES:
        return False

    def count(each: Node) -> int:
        return sum(len(below.launches) for below in each.walk())

    if hosts := [each for each in nodes if any(x.kind == "kernel" for x in each.launches)]:
        return len(hosts) == 1 and count(hosts[0]) == len(launches)
    if any(launch.uses_weights or launch.kind != "operator" for launch in launches):
        return False
    calls = [each for each in nodes if each.kind == "torch" and each.launches]
    return len(calls) > 1 and not any(
        each.kind == "module" and count(each) > 1 for each in nodes[1:]
    )
