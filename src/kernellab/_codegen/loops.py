"""The innermost loops of a kernel.

A backward branch is not enough to tell: ptxas moves the waits on barriers to the end of the
code, and jumps back from there. So loops are found in the graph of the control flow.
"""

from collections import defaultdict
from collections.abc import Sequence

from kernellab._codegen.kinds import kind_of
from kernellab._codegen.listing import Instruction

_JUMPS = ("BRA", "BRX", "BRXU", "JMP")
_ENDS = (*_JUMPS, "EXIT", "RET")
_LONGEST_WAIT = 16


def innermost_loops(code: Sequence[Instruction]) -> list[list[int]]:
    """The indices of each loop's instructions; the loop with the most work comes first."""
    successors = [_successors(code, index) for index in range(len(code))]
    predecessors = defaultdict(list)
    for index, following in enumerate(successors):
        for successor in following:
            predecessors[successor].append(index)
    back_edges, spans = _search(successors)
    tails = defaultdict(list)
    for tail, head in back_edges:
        # BRA.U.ANY repeats one uniform instruction for each thread that wants it.
        if not code[tail].opcode.endswith(".ANY"):
            tails[head].append(tail)
    bodies = {head: _body(head, ends, predecessors, spans) for head, ends in tails.items()}
    loops = {head: body for head, body in bodies.items() if not _only_waits(code, body)}
    inner = [sorted(body) for body in loops.values() if len(body.intersection(loops)) == 1]

    def work(body: list[int]) -> tuple[int, int]:
        return sum(kind_of(code[index]) == "matrix" for index in body), len(body)

    return sorted(inner, key=work, reverse=True)


def _successors(code: Sequence[Instruction], index: int) -> list[int]:
    instruction = code[index]
    following = [index + 1]
    if (stem := instruction.stem) in _ENDS:
        has_condition = stem == "BRA" and "," in instruction.operands
        following = following if instruction.guard or has_condition else []
        following += instruction.targets if stem in _JUMPS else ()
    return [successor for successor in following if successor < len(code)]


def _search(successors: list[list[int]]) -> tuple[list[tuple[int, int]], dict[int, range]]:
    """Depth first: the edges back into the path, and the ranks of each node and all below it."""
    back_edges, ranks, spans = [], dict[int, int](), {}
    for root in range(len(successors)):  # No edge leads into a subroutine.
        if root in ranks:
            continue
        ranks[root] = len(ranks)
        path = {root: iter(successors[root])}
        while path:
            node = next(reversed(path))
            if (successor := next(path[node], None)) is None:
                path.popitem()
                spans[node] = range(ranks[node], len(ranks))
            elif successor in path:
                back_edges.append((node, successor))
            elif successor not in ranks:
                ranks[successor] = len(ranks)
                path[successor] = iter(successors[successor])
    return back_edges, spans


def _body(
    head: int, tails: list[int], predecessors: dict[int, list[int]], spans: dict[int, range]
) -> set[int]:
    """Only what lies below the head, since a loop may have a second way in."""
    body, queue = {head}, list(tails)
    while queue:
        if (node := queue.pop()) not in body and spans[node].start in spans[head]:
            body.add(node)
            queue += predecessors[node]
    return body


def _only_waits(code: Sequence[Instruction], body: set[int]) -> bool:
    if len(body) > _LONGEST_WAIT:
        return False
    opcodes = [code[index].opcode for index in body]
    polls = any("TRYWAIT" in opcode or opcode.startswith("NANOSLEEP") for opcode in opcodes)
    works = any(kind_of(code[index]) in ("matrix", "TMA load", "TMA store") for index in body)
    return len(body) == 1 or (polls and not works)
