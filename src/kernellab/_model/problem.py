"""Problems and their implementations, as users state them."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal

from kernellab._model.call_form import CallForm
from kernellab._model.cases import Case, Cases, Point, complete_case, expand_cases
from kernellab._model.errors import UsageError, suggest
from kernellab._model.expectation import Expectation, as_expectations
from kernellab._model.formula import Formula
from kernellab._model.run import properties_named
from kernellab._model.signature import Signature, TensorParameter, parse_signature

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
        flops: A formula for the operations of one call, such as "2*m*n*k".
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
    """

    reference: Callable[..., Any]
    signature: str
    _: KW_ONLY
    flops: str | float | None = None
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

    _parsed: Signature = field(init=False, repr=False)
    _points: list[Point] = field(init=False, repr=False)
    _impls: dict[str, Impl] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        for role in ("reference", "inputs", "compare"):
            value = getattr(self, role)
            if not callable(value) and (value is not None or role == "reference"):
                raise UsageError(f"A problem's {role} is a function, not {type(value).__name__}.")
        object.__setattr__(self, "_parsed", parse_signature(self.signature))
        object.__setattr__(self, "_points", expand_cases(self.cases))
        object.__setattr__(self, "_impls", _by_name(self.impls))
        object.__setattr__(self, "mutates", _names(self.mutates))
        object.__setattr__(self, "require", properties_named(self.require))
        object.__setattr__(self, "grads", _names(self.grads))
        self._validate()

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
        if self.flops is not None:
            Formula(str(self.flops)).require_number().require_names(self._parsed.variables)
        if self.precision not in (None, *PRECISIONS):
            hint = suggest(str(self.precision), PRECISIONS)
            raise UsageError(f"precision={self.precision!r} is not known. {hint}")
        if isinstance(self.baseline, str) and self.baseline not in self._impls:
            hint = suggest(self.baseline, self._impls)
            raise UsageError(f"The baseline '{self.baseline}' is not among `impls`. {hint}")
        own_cases(self)


def own_cases(problem: Problem) -> list[Case]:
    return [complete_case(point, problem._parsed, {}) for point in problem._points]


def _by_name(impls: Mapping[str, Implementation] | Iterable[Implementation]) -> dict[str, Impl]:
    if isinstance(impls, Mapping):
        return {str(name): as_impl(impl, str(name)) for name, impl in impls.items()}
    listed = [as_impl(impl) for impl in ([impls] if callable(impls) else impls)]
    named = {str(impl.name): impl for impl in listed}
    if len(named) < len(listed):
        raise UsageError("Two of `impls` share a name. Give a map, or use Impl(fn, name=...).")
    return named
