"""Problems and their implementations, as users state them."""

import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal, get_args

from kernellab._model.call_form import CallForm
from kernellab._model.cases import Case, Cases, Point, complete_cases, expand_cases
from kernellab._model.errors import UsageError, suggest
from kernellab._model.expectation import Expectation, as_expectations
from kernellab._model.formula import Formula
from kernellab._model.run import Property, properties_named
from kernellab._model.signature import ScalarParameter, Signature, TensorParameter, parse_signature

PRECISIONS = ("tf32", "f16", "bf16")
MAX_CONFIGS = 2000

Config = dict[str, Any]


def name_of(fn: object) -> str:
    inner = getattr(fn, "func", fn)  # functools.partial
    return str(getattr(inner, "__name__", type(inner).__name__)).strip("<>")


def _names(given: str | Sequence[str]) -> tuple[str, ...]:
    return tuple(given.replace(",", " ").split() if isinstance(given, str) else given)


def plain_config(config: Config) -> Config:
    """A configuration as data that a file can hold, and by which it can be found again."""

    def plain(value: object) -> object:
        if value is None or isinstance(value, bool | int | str):
            return value
        if isinstance(value, float) and math.isfinite(value):
            return value
        return name_of(value) if callable(value) else repr(value)

    return {name: plain(value) for name, value in config.items()}


@dataclass(frozen=True, eq=False)
class Impl:
    """An implementation: a callable on torch tensors, and what the lab cannot see from it.

    Args:
        fn: Takes the signature's inputs in order.
        name: Its name in tables and files; by default the function's.
        outputs: "returned", or "filled" if they are passed after the inputs.
        requires: A formula over the case and the GPU, such as "k % 64 == 0 and sm >= 90".
        tune: Keyword arguments of `fn` with the values to try, or a list of such maps.
        env: Environment variables that hold while it compiles and runs.
        expect: What its code and speed must be like, such as [kl.has("tensor_cores")].
        scratch: The inputs that it may overwrite. "grad" stands for the incoming gradients.
    """

    fn: Callable[..., Any]
    _: KW_ONLY
    name: str | None = None
    outputs: Literal["returned", "filled"] | None = None
    requires: str | None = None
    tune: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None
    env: Mapping[str, str] | None = None
    expect: Expectation | Sequence[Expectation] | None = None
    scratch: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise UsageError(f"An implementation is a function, not {type(self.fn).__name__}.")
        if self.outputs not in (None, "returned", "filled"):
            hint = suggest(str(self.outputs), ["returned", "filled"])
            raise UsageError(f"Impl(outputs={self.outputs!r}) is not known. {hint}")
        if self.requires is not None:
            Formula(str(self.requires))
        object.__setattr__(self, "expect", as_expectations(self.expect))
        object.__setattr__(self, "scratch", _names(self.scratch))
        self._configs()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.fn(*args, **kwargs)

    def _configs(self) -> list[Config]:
        """Every configuration that `tune` describes."""
        configs: list[Config] = []
        for space in [self.tune] if isinstance(self.tune, Mapping) else self.tune or ():
            if not isinstance(space, Mapping):
                raise UsageError("Impl(tune=...) takes a map such as {'block': [128, 256]}.")
            columns = [v if isinstance(v, list | tuple | range) else [v] for v in space.values()]
            if not 0 < math.prod(map(len, columns)) <= MAX_CONFIGS - len(configs):
                raise UsageError(f"Impl(tune=...) must describe 1 to {MAX_CONFIGS} configurations.")
            configs += [dict(zip(space, row, strict=True)) for row in itertools.product(*columns)]
        return configs


Implementation = Impl | Callable[..., Any]


def as_impl(given: Implementation, name: str | None = None) -> Impl:
    impl = given if isinstance(given, Impl) else Impl(given)
    return replace(impl, name=name or impl.name or name_of(impl.fn))


@dataclass(frozen=True, eq=False)
class Problem:
    """What is to be computed.

    Args:
        reference: Plain torch code that gives the right answer.
        signature: The inputs and outputs, such as "a:T[m,k] b:T[k,n] -> T[m,n]".
        flops: The operations of one call: a formula such as "2*m*n*k", or a function that takes
            inputs and axes by name.
        cases: The sizes to time when none are given.
        impls: Its implementations: a list, or a map from names.
        baseline: What speed-ups are measured against: a name in `impls`, or an implementation.
        inputs: A function that makes the inputs where no domain can describe them.
        precision: "tf32", "f16" or "bf16", where less than the type's precision is meant.
        compare: Replaces the lab's rule: `compare(got, want)` is false or asserts when wrong.
        mutates: The inputs that are updated in place.
        name: Its name in tables and files; by default the reference's.
        require: The properties that every implementation must have, such as "nan, graph".
        grads: The inputs whose gradients `backward` judges. Left out, all that have one.
        requires: A condition that holds for every case, such as "h % hk == 0".
        bytes: The traffic of one call, stated as `flops` is.
        counts: How often a program runs each of `cases`. `bench` then adds up their times.
    """

    reference: Callable[..., Any]
    signature: str
    _: KW_ONLY
    flops: str | float | Callable[..., Any] | None = None
    cases: Cases | None = None
    impls: Mapping[str, Implementation] | Iterable[Implementation] = ()
    baseline: str | Implementation | None = None
    inputs: Callable[..., Any] | None = None
    precision: str | None = None
    compare: Callable[..., Any] | None = None
    mutates: str | Sequence[str] = ()
    name: str | None = None
    require: str | Sequence[str] = ()
    grads: str | Sequence[str] = ()
    _form: CallForm | None = field(default=None, repr=False)
    requires: str | None = None
    bytes: str | float | Callable[..., Any] | None = None
    counts: Sequence[int] | None = None

    _parsed: Signature = field(init=False, repr=False)
    _points: list[Point] = field(init=False, repr=False)
    _impls: dict[str, Impl] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        for role in ("reference", "inputs", "compare"):
            value = getattr(self, role)
            if not callable(value) and (value is not None or role == "reference"):
                raise UsageError(f"A problem's {role} is a function, not {type(value).__name__}.")
        self._read_signature()
        object.__setattr__(self, "_points", expand_cases(self.cases))
        object.__setattr__(self, "_impls", _by_name(self.impls))
        object.__setattr__(self, "require", properties_named(self.require))
        object.__setattr__(self, "grads", _names(self.grads))
        self._validate()

    def _read_signature(self) -> None:
        object.__setattr__(self, "_parsed", parse_signature(self.signature))
        if self.inputs:
            object.__setattr__(self, "_parsed", _with_drawn_scalars(self._parsed, self.inputs))
        mutates = dict.fromkeys([*_names(self.mutates), *self._buffers])
        object.__setattr__(self, "mutates", tuple(mutates))

    @property
    def _buffers(self) -> list[str]:
        """The inputs that stand for the buffers which a module updates."""
        return list(self._form.buffers.values()) if self._form else []

    def _at(self, case: Case) -> "Problem":
        """What states the tensors at this case, for a problem whose signature cannot."""
        return self

    @property
    def _takes_any_float(self) -> bool:
        """Whether a floating-point output may come in another such type than the signature's."""
        return False

    def _validate(self) -> None:
        tensors = [p.name for p in self._parsed.inputs if isinstance(p, TensorParameter)]
        for role in ("mutates", "grads"):
            for name in set(getattr(self, role)) - set(tensors):
                raise UsageError(f"{role}: '{name}' is no input tensor. {suggest(name, tensors)}")
        if not self._parsed.outputs and not self.mutates:
            raise UsageError("A problem with no outputs must name in `mutates` what it updates.")
        names = [*(p.name for p in self._parsed.inputs), *self._parsed.axes]
        for role, work in {"flops": self.flops, "bytes": self.bytes}.items():
            if callable(work):
                taken_by_name(work, role, dict.fromkeys(names))
            elif work is not None:
                Formula(str(work)).require_number().require_names(self._parsed.variables)
        if self.requires is not None:
            if not isinstance(self.requires, str):
                raise UsageError('A problem\'s requires is a formula, such as "h % hk == 0".')
            if set(_names(self.requires)) & set(get_args(Property)) - set(self._parsed.variables):
                raise UsageError("`requires` is a condition on sizes. Properties go in `require`.")
            Formula(self.requires).require_names(self._parsed.variables)
        if self.precision not in (None, *PRECISIONS):
            hint = suggest(str(self.precision), PRECISIONS)
            raise UsageError(f"precision={self.precision!r} is not known. {hint}")
        if isinstance(self.baseline, str) and self.baseline not in self._impls:
            hint = suggest(self.baseline, self._impls)
            raise UsageError(f"The baseline '{self.baseline}' is not among `impls`. {hint}")
        for case in own_cases(self):
            self._require_allowed(case)
        if (counts := self.counts) is not None and not (
            isinstance(counts, Sequence)
            and len(counts) == len(self._points)
            and all(type(count) is int and 0 < count < 2**53 for count in counts)
        ):
            raise UsageError(
                f"counts needs a whole number above 0 for each of the {len(self._points)} cases."
            )

    def _count_at(self, case: Case) -> int | None:
        counted = zip(self._points, self.counts or (), strict=False)
        own = (n for p, n in counted if any(c.values == case.values for c in self._cases_at(p, {})))
        return sum(own) or None

    def _allows(self, case: Case) -> bool:
        values = self._parsed.with_defaults(case.values)
        return not self.requires or bool(Formula(self.requires)(values))

    def _require_allowed(self, case: Case) -> None:
        if not self._allows(case):
            raise UsageError(
                f'In the case "{case}": the problem requires {self.requires}. Choose other values.'
            )

    def _cases_at(self, point: Point, defaults: Point) -> list[Case]:
        """`requires` may decide what the point leaves open."""
        cases = complete_cases(point, self._parsed, defaults)
        return [case for case in cases if len(cases) == 1 or self._allows(case)] or cases


def own_cases(problem: Problem) -> list[Case]:
    return [case for point in problem._points for case in problem._cases_at(point, {})]


def _parameters(fn: Callable[..., Any], role: str) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(fn).parameters
    except (TypeError, ValueError):
        raise UsageError(f"`{role}` has no parameters to read. Wrap it in a lambda.") from None


def taken_by_name(fn: Callable[..., Any], role: str, offered: Mapping[str, Any]) -> dict[str, Any]:
    """What the function's parameters ask for."""
    taken: dict[str, Any] = {}
    for name, parameter in _parameters(fn, role).items():
        if parameter.kind == parameter.VAR_KEYWORD:
            taken.update(offered)
        elif name in offered:
            taken[name] = offered[name]
        elif parameter.default is parameter.empty:
            hint = suggest(name, offered)
            raise UsageError(f"`{role}` takes '{name}', which has no value. {hint}")
    return taken


def _with_drawn_scalars(signature: Signature, inputs: Callable[..., Any]) -> Signature:
    """`inputs` may return a scalar that has no default, and that it and no formula needs."""
    formulas = [f for p in signature.tensors for f in (*p.axes, *(p.domain or ()), p.sentinel)]
    formulas += [scalar.formula for scalar in signature.scalars.values()]
    needed = {name for formula in formulas if formula for name in formula.names}
    needed |= set(_parameters(inputs, "inputs"))

    def marked(p: TensorParameter | ScalarParameter) -> TensorParameter | ScalarParameter:
        if isinstance(p, TensorParameter) or p.type not in ("bool", "int", "float"):
            return p
        return replace(p, may_be_drawn=p.default is None and not p.formula and p.name not in needed)

    return replace(signature, inputs=tuple(map(marked, signature.inputs)))


def _by_name(impls: Mapping[str, Implementation] | Iterable[Implementation]) -> dict[str, Impl]:
    if isinstance(impls, Mapping):
        return {str(name): as_impl(impl, str(name)) for name, impl in impls.items()}
    listed = [as_impl(impl) for impl in ([impls] if callable(impls) else impls)]
    named = {str(impl.name): impl for impl in listed}
    if len(named) < len(listed):
        raise UsageError("Two of `impls` share a name. Give a map, or use Impl(fn, name=...).")
    return named
