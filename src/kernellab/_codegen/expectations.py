"""Judges expectations against the binaries of one call."""

import difflib
import re
from collections.abc import Mapping, Sequence

from kernellab._codegen.stages import Stage, deciding_stage, read_stage
from kernellab._model.binary import Binary
from kernellab._model.errors import UsageError
from kernellab._model.expectation import Ceiling, Count, Expectation, Order, Outcome
from kernellab._model.formula import Formula, Value

NOT_HERE = "Its `when` does not hold here."
_AROUND = 2
_LONGEST_LINE = 160
_WORD = re.compile(r"[A-Za-z_][\w.]+")


class _Missed(Exception):
    pass


def applies(expectation: Expectation, variables: Mapping[str, Value]) -> bool:
    return expectation.when is None or bool(Formula(str(expectation.when))(variables))


def judge_code(
    expectations: Sequence[Expectation], binaries: Sequence[Binary], variables: Mapping[str, Value]
) -> list[Outcome]:
    """One outcome for each expectation of the code. Those of speed are left out."""
    outcomes = []
    for expectation in expectations:
        if not isinstance(expectation, Count | Order | Ceiling):
            continue
        if not applies(expectation, variables):
            outcomes.append(Outcome(repr(expectation), "skipped", NOT_HERE))
            continue
        try:
            _judge(expectation, binaries)
            outcomes.append(Outcome(repr(expectation), "held"))
        except (_Missed, UsageError) as why:
            outcomes.append(Outcome(repr(expectation), "missed", str(why)))
    return outcomes


def _judge(expectation: Count | Order | Ceiling, binaries: Sequence[Binary]) -> None:
    chosen = [binary for binary in binaries if (expectation.kernel or "") in binary.name]
    if not chosen:
        names = ", ".join(binary.name for binary in binaries) or "none"
        raise _Missed(f"There is no such kernel to look at. Its kernels: {names}.")
    if isinstance(expectation, Ceiling):
        _judge_ceiling(expectation, chosen)
    elif isinstance(expectation, Order):
        _judge_order(expectation, _stages(chosen, expectation.stage))
    else:
        _judge_count(expectation, chosen)


def _stages(binaries: Sequence[Binary], name: str) -> list[Stage]:
    if stages := [stage for binary in binaries if (stage := read_stage(binary, name))]:
        return stages
    raise _Missed(
        f"{binaries[0].name} has no stage {name}, so nothing can be said of it. "
        f"Its stages: {', '.join(binaries[0].stages) or 'none'}."
    )


def _deciding(binary: Binary, feature: str) -> Stage:
    if stage := deciding_stage(binary, feature):
        return stage
    raise _Missed(
        f"No stage of {binary.name} ({', '.join(binary.stages)}) shows whether it has {feature}."
    )


def _judge_count(count: Count, binaries: Sequence[Binary]) -> None:
    if count.stage:
        stages = _stages(binaries, count.stage)
        hits = [(stage, index) for stage in stages for index in stage.search(count.what)]
    else:
        stages = [_deciding(binary, count.what) for binary in binaries]
        hits = [(stage, index) for stage in stages for index in stage.showing(count.what)]
    if count.least <= len(hits) <= count.most:
        return
    if hits:
        raise _Missed(f"It has {len(hits):,}. The first is {_excerpt(*hits[0])}")
    stage = max(stages, key=lambda stage: len(stage.lines))
    near = _nearest(stage, count.what) if count.stage else stage.instead_of(count.what)
    raise _Missed(f"It has none. The nearest is {_excerpt(stage, near[0] if near else 0)}")


def _judge_order(order: Order, stages: Sequence[Stage]) -> None:
    attempts = []
    for stage in stages:
        found = [-1]
        for pattern in order.patterns:
            if not (later := [index for index in stage.search(pattern) if index > found[-1]]):
                break
            found.append(later[0])
        else:
            return
        attempts.append((stage, found[1:]))
    stage, found = max(attempts, key=lambda attempt: len(attempt[1]))
    missing = order.patterns[len(found)]
    if not stage.search(missing):
        near = _nearest(stage, missing) or [0]
        raise _Missed(f"It has no '{missing}'. The nearest is {_excerpt(stage, near[0])}")
    before = order.patterns[len(found) - 1]
    raise _Missed(f"No '{missing}' follows '{before}', which is {_excerpt(stage, found[-1])}")


def _judge_ceiling(ceiling: Ceiling, binaries: Sequence[Binary]) -> None:
    for binary in binaries:
        for name, limit in ceiling.limits:
            noun = name.replace("_", " ")
            if not binary.resources or (name == "shared_bytes" and not binary.launch):
                raise _Missed(f"The {noun} of {binary.name} are not known from what is here.")
            if (used := getattr(binary.resources, name)) > limit:
                raise _Missed(f"{binary.name} uses {used:,} {noun}.")


def _nearest(stage: Stage, pattern: str) -> list[int]:
    """The lines with the word that is most like the pattern's longest."""
    wanted = max(_WORD.findall(pattern.replace("\\.", ".")), key=len, default=pattern)
    words = dict.fromkeys(word for line in stage.lines for word in _WORD.findall(line))
    near = difflib.get_close_matches(wanted, words, n=1, cutoff=0)
    return stage.search(re.escape(near[0])) if near else []


def _excerpt(stage: Stage, at: int) -> str:
    before = [index for index in range(at) if stage.lines[index]][-_AROUND:]
    after = [index for index in range(at, len(stage.lines)) if stage.lines[index]][: _AROUND + 1]
    rows = [f"in the {stage.name} of {stage.kernel}:"]
    for index in (*before, *after):
        number, text = f"{index + 1:>4}", stage.lines[index]
        text = text if len(text) <= _LONGEST_LINE else text[:_LONGEST_LINE] + " ..."
        if stage.instructions:
            one = stage.instructions[index]
            number, text = f"{one.address:04x}", f"{text:<56}  {one.place or ''}".rstrip()
        rows.append(f"{'>' if index == at else ' '} {number}  {text}")
    return "\n".join(rows)
