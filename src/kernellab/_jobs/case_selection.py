"""Which cases a command covers, when the user names some and when they name none."""

from msgspec.structs import replace

from kernellab._check.budget import CPU_ELEMENTS, Budget
from kernellab._check.sizes import Sizes
from kernellab._frontends.triton.interpreter import LARGEST_NUMEL
from kernellab._model.cases import MAX_CASES, Case, Point, complete_case
from kernellab._model.device import DeviceInfo
from kernellab._model.errors import UsageError
from kernellab._model.options import Options
from kernellab._model.problem import Problem, own_cases
from kernellab._model.task import Task

_CPU_FLOPS = 1e8
_MEANT_FOR_A_GPU_FLOPS = 1e10
_F16_SLOWNESS = 16  # Most processors have no arithmetic for it.


def stated_cases(
    problem: Problem, options: Options, info: DeviceInfo, has_users_cases: bool = False
) -> list[Case]:
    """The call's cases, or else the problem's own. Those that no user wrote shrink for a CPU."""
    fixed = {p.dtype for p in problem._parsed.tensors}
    if not problem._parsed.is_generic and not fixed.issuperset(options.dtype):
        raise UsageError("--dtype sets T, and the signature has no T. Write a type as T[m,n].")
    own = own_cases(problem)
    if options.cases:
        cases = [c for point in options.cases for c in problem._cases_at(point, _defaults(own))]
    elif not own and not problem._parsed.axes:
        cases = problem._cases_at({}, {})
    else:
        cases = own
    cases = _varied(cases, options)
    if options.cases or has_users_cases:
        cases = [replace(case, named=True) for case in cases]
    elif info.kind == "cpu":
        cases = [small_case(problem, case, None, info) or case for case in cases]
    too_large = [
        case for case in cases if is_too_large_for_cpu(Task.of(problem, case), options, info)
    ]
    small = filter(None, (small_case(problem, case, None, info) for case in too_large))
    return _distinct([*cases, *small])


def is_too_large_for_cpu(task: Task, options: Options, info: DeviceInfo) -> bool:
    """It would take minutes on the CPU, which serves only because there is no GPU."""
    fell_back = info.kind == "cpu" and options.device is None
    slowness = _F16_SLOWNESS if any(t.dtype.name == "f16" for t in task.inputs) else 1
    is_long = slowness * (task.flops or 0) > _MEANT_FOR_A_GPU_FLOPS
    return fell_back and (is_long or task.largest_numel > CPU_ELEMENTS)


def awkward_cases(
    problem: Problem, options: Options, budget: Budget, requires: str | None
) -> list[Case]:
    """1, primes, one either side of a tile and whole tiles, for each type and layout."""
    cases: list[Case] = []
    for model in model_cases(problem, options):
        sizes = Sizes(problem, model, requires, budget.runtime.info)
        cases += filter(None, (budget.fitted(case, sizes) for case in sizes.awkward()))
    return _distinct(cases)


def checked_cases(
    problem: Problem, options: Options, budget: Budget, requires: str | None
) -> list[Case]:
    """The cases of a check for which none was named: awkward ones, and the problem's first."""
    models, cases = model_cases(problem, options), awkward_cases(problem, options, budget, requires)
    stated = stated_cases(problem, options, budget.runtime.info)
    for model in models:
        kind = model.dtype, model.layout
        first = [case for case in stated if (case.dtype, case.layout) == kind][:1]
        # A type or a layout that no size allows must still show.
        is_covered = any((case.dtype, case.layout) == kind for case in cases)
        cases += first or ([] if is_covered else [model])
    return _distinct(cases)


def model_cases(problem: Problem, options: Options) -> list[Case]:
    """One case for each type and layout, to take scalars from."""
    own = own_cases(problem)
    points = [{**dict.fromkeys(problem._parsed.axes, 64), **p} for p in options.cases or [{}]]
    cases = own if own and not options.cases else []
    cases = cases or [complete_case(point, problem._parsed, _defaults(own)) for point in points]
    varied = _varied(cases, options)
    return list({(case.dtype, case.layout): case for case in reversed(varied)}.values())[::-1]


def small_case(problem: Problem, case: Case, requires: str | None, info: DeviceInfo) -> Case | None:
    """A case like this one that a CPU, and Triton's interpreter, run quickly."""
    sizes, elements = Sizes(problem, case, requires, info), LARGEST_NUMEL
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
    agreed = {
        name: value for name, value in values if all(c.values.get(name) == value for c in own)
    }
    return {**agreed, **({"dtype": own[0].dtype} if own[0].dtype else {})}


def _varied(cases: list[Case], options: Options) -> list[Case]:
    if len(cases) * max(len(options.dtype), 1) * len(options.layout) > MAX_CASES:
        raise UsageError(f"The sweep has more than {MAX_CASES:,} cases. Take larger steps.")
    return [
        replace(case, dtype=case.dtype and (dtype or case.dtype), layout=layout)
        for dtype in options.dtype or [""]
        for layout in options.layout
        for case in cases
    ]


def case_key(case: Case) -> tuple[object, ...]:
    return (*case.values.items(), case.dtype, case.layout)


def _distinct(cases: list[Case]) -> list[Case]:
    """Of two alike the later stays, in the earlier's place, unless that one was named."""
    found: dict[object, Case] = {}
    for case in cases:
        if not found.setdefault(case_key(case), case).named:
            found[case_key(case)] = case
    return list(found.values())
