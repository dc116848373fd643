"""Which cases a command covers, when the user names some and when they name none."""

from msgspec.structs import replace

from kernellab._frontends.triton.interpreter import LARGEST_NUMEL
from kernellab._model.card import Card
from kernellab._model.cases import MAX_CASES, Case, Point, complete_case
from kernellab._model.errors import UsageError
from kernellab._model.options import Options
from kernellab._model.problem import Problem, own_cases
from kernellab._model.sizes import Sizes
from kernellab._model.task import Task

_CPU_FLOPS = 1e8
_MEANT_FOR_A_CARD_FLOPS = 1e10
_F16_SLOWNESS = 16  # Most processors have no arithmetic for it.


def stated_cases(problem: Problem, options: Options, card: Card) -> list[Case]:
    """The user's cases, or else the problem's own, which are shrunk for a CPU."""
    if options.dtype and not problem._parsed.is_generic:
        raise UsageError("--dtype sets T, and the signature has no T. Write a type as T[m,n].")
    own = own_cases(problem)
    if options.cases:
        cases = [complete_case(point, problem._parsed, _defaults(own)) for point in options.cases]
    elif not own and not problem._parsed.axes:
        cases = [complete_case({}, problem._parsed, {})]
    else:
        cases = own
    cases = _varied(cases, options)
    if card.kind == "cpu" and not options.cases:
        cases = [small_case(problem, case, None, card) or case for case in cases]
    too_large = [
        case for case in cases if is_meant_for_a_card(Task.of(problem, case), options, card)
    ]
    return _distinct(
        [*cases, *filter(None, (small_case(problem, c, None, card) for c in too_large))]
    )


def is_meant_for_a_card(task: Task, options: Options, card: Card) -> bool:
    """It would take minutes on the CPU, which serves only because there is no card."""
    fell_back = card.kind == "cpu" and options.device is None
    slowness = _F16_SLOWNESS if any(t.dtype.name == "f16" for t in task.inputs) else 1
    return fell_back and slowness * (task.flops or 0) > _MEANT_FOR_A_CARD_FLOPS


def awkward_cases(
    problem: Problem, options: Options, card: Card, requires: str | None
) -> list[Case]:
    """The cases of a check for which none was named: awkward ones, and the problem's first."""
    models = model_cases(problem, options)
    cases = [case for model in models for case in Sizes(problem, model, requires, card).awkward()]
    stated = stated_cases(problem, options, card)
    for model in models:
        cases += [c for c in stated if (c.dtype, c.layout) == (model.dtype, model.layout)][:1]
    return _distinct(cases or models)


def model_cases(problem: Problem, options: Options) -> list[Case]:
    """One case for each type and layout, to take scalars from."""
    own = own_cases(problem)
    points = [{**dict.fromkeys(problem._parsed.axes, 64), **p} for p in options.cases or [{}]]
    cases = own if own and not options.cases else []
    cases = cases or [complete_case(point, problem._parsed, _defaults(own)) for point in points]
    varied = _varied(cases, options)
    return list({(case.dtype, case.layout): case for case in reversed(varied)}.values())[::-1]


def small_case(problem: Problem, case: Case, requires: str | None, card: Card) -> Case | None:
    """A case like this one that a CPU, and Triton's interpreter, run quickly."""
    sizes, elements = Sizes(problem, case, requires, card), LARGEST_NUMEL
    small = sizes.shrunk(elements)
    while small and (Task.of(problem, small).flops or 0) > _CPU_FLOPS:
        elements //= 2
        if not (smaller := sizes.shrunk(elements)):
            break
        small = smaller
    return small


def _defaults(own: list[Case]) -> Point:
    """What a case may leave out: values on which the problem's own cases agree, and the type."""
    if not own:
        return {}
    values = own[0].values.items()
    agreed = {name: value for name, value in values if all(c.values[name] == value for c in own)}
    return {**agreed, **({"dtype": own[0].dtype} if own[0].dtype else {})}


def _varied(cases: list[Case], options: Options) -> list[Case]:
    if len(cases) * max(len(options.dtype), 1) * len(options.layout) > MAX_CASES:
        raise UsageError(f"The sweep has more than {MAX_CASES:,} cases. Take larger steps.")
    return [
        replace(case, dtype=dtype or case.dtype, layout=layout)
        for dtype in options.dtype or [""]
        for layout in options.layout
        for case in cases
    ]


def case_key(case: Case) -> tuple[object, ...]:
    return (*case.values.items(), case.dtype, case.layout)


def _distinct(cases: list[Case]) -> list[Case]:
    return list({case_key(case): case for case in cases}.values())
