"""A module's counters are judged, its other state is `unchecked`, and its caches are neither."""

import logging
from collections import deque
from dataclasses import dataclass, field

import pytest
import torch

import kernellab as kl
from kernellab._check.examples.arguments import arguments_of
from kernellab._check.module_attributes import Attributes
from kernellab._check.module_state import _Row
from kernellab._check.nested_calls import NestedCall

ROWS = "x:T[n,16] -> T[n,16]"


class Module(torch.nn.Module):
    """It calls `step` with itself, and has the given attributes."""

    def __init__(self, step, buffers=None, **attributes):
        super().__init__()
        vars(self).update(attributes, step=step)
        for name, buffer in (buffers or {}).items():
            self.register_buffer(name, buffer, persistent=False)

    def forward(self, x):
        return self.step(self, x)


def verdicts(problem, impls, **options):
    named = {str(at): impl for at, impl in enumerate(impls)}
    return [run.verdict for run in kl.check(problem, named, cases="n=8", **options).runs]


def shifted(self, x):
    self.pos += len(x)
    return x + (self.pos - len(x))


def from_the_start(self, x):
    self.pos += len(x)
    return x + 0


@pytest.mark.parametrize("by_example", [False, True])
def test_a_python_position_is_drawn_and_its_update_is_judged(by_example, device):
    def taking_it(x, pos):
        return x + (pos.add_(len(x)) - len(x))

    reference = Module(shifted, pos=0)
    impls = {
        reference: "right",
        Module(shifted, pos=5): "right",
        Module(shifted, {"pos": torch.tensor(0)}): "right",
        lambda x: reference(x): "right",
        taking_it: "right",
        Module(from_the_start, pos=0): "wrong",
        Module(lambda self, x: x + self.pos, pos=0): "wrong",
        lambda x: x + reference.pos: "wrong",
        Module(shifted, {"other": torch.tensor(0)}): "unsupported",
    }
    stated = {"example": torch.randn(8, 16, device=device)} if by_example else {"signature": ROWS}
    assert verdicts(kl.Problem(reference, **stated), impls, device=device) == list(impls.values())
    assert reference.pos == 0


def test_a_kernel_with_a_counter_is_timed(device):
    problem = kl.Problem(Module(shifted, pos=0), example=torch.randn(8, 16, device=device))
    result = kl.bench(problem, Module(shifted, pos=0), cases="n=8", rounds=3, device=device)
    assert [(run.verdict, bool(run.time_us)) for run in result.runs] == [("right", True)] * 2


def test_a_timed_call_launches_nothing_for_a_counter_unless_it_counts_otherwise():
    problem = kl.Problem(Module(shifted, pos=0), example=torch.randn(8, 16))
    nested, kernel = NestedCall(problem._form), Module(shifted, pos=0)

    def position_and_writes(rows):
        call = nested(kernel, {"x": torch.ones(rows, 16), "pos": (pos := torch.tensor(3))})
        version = pos._version
        call()
        return pos.item(), pos._version - version

    found = [position_and_writes(rows) for rows in (8, 8, 0, 5)]
    assert found == [(11, 1), (11, 0), (3, 1), (8, 1)]


@pytest.mark.parametrize("backward", [False, True])
def test_assert_matches_judges_a_counter_and_moves_the_kernels_once(backward, device):
    reference, mine = Module(shifted, pos=3), Module(shifted, pos=3)
    kl.assert_matches(mine, reference, x := torch.randn(8, 16, device=device), backward=backward)
    assert (reference.pos, mine.pos) == (3, 11)
    with pytest.raises(AssertionError, match="pos"):
        kl.assert_matches(lambda x: x + 3, reference, x, backward=backward)


def test_a_flag_that_changes_the_next_result_takes_both_values():
    def twice_at_first(self, x):
        y, self.is_new = x * (2 if self.is_new else 3), False
        return y

    def always_twice(self, x):
        self.is_new = False
        return 2 * x

    impls = [Module(twice_at_first, is_new=True), Module(always_twice, is_new=True)]
    assert verdicts(kl.Problem(impls[0], example=torch.randn(8, 16)), impls) == ["right", "wrong"]


@dataclass(slots=True)
class KeyStore:
    keys: list = field(default_factory=list)


def growing(self, x):
    self.kv = x if self.kv is None else torch.cat([self.kv.to(x), x])
    return x + self.kv.sum(0) - x.sum(0)


def in_a_tuple(self, x):
    self.kv[1][0].add_(x[0].cpu())
    return x + 0


def appending(self, x):
    (self.kv.keys if isinstance(self.kv, KeyStore) else self.kv).append(x)
    return x + 0


def first_input(self, x):
    self.kv = x if self.kv is None else self.kv
    return self.kv + 0


def extreme(pick):
    def step(self, x):
        self.kv = x.abs().max() if self.kv is None else pick(self.kv, x.abs().max())
        return x + 0

    return step


def decaying(self, x):
    self.kv *= 0.5
    return x + 0


STATEFUL = {
    "attribute": lambda: Module(growing, kv=None),
    "empty attribute": lambda: Module(growing, kv=torch.zeros(0, 16)),
    "buffer": lambda: Module(growing, {"kv": torch.zeros(0)}),
    "buffer of None": lambda: Module(growing, {"kv": None}),
    "tuple": lambda: Module(in_a_tuple, kv=(0, (torch.zeros(16),))),
    "list": lambda: Module(appending, kv=[]),
    "deque": lambda: Module(appending, kv=deque()),
    "object": lambda: Module(appending, kv=KeyStore()),
    "first input": lambda: Module(first_input, kv=None),
    "maximum": lambda: Module(extreme(torch.maximum), kv=None),
    "minimum": lambda: Module(extreme(torch.minimum), kv=None),
    "float": lambda: Module(decaying, kv=1.0),
}


@pytest.mark.parametrize("make", STATEFUL.values(), ids=STATEFUL)
def test_state_that_cannot_be_judged_does_not_pass_and_is_left_alone(make, device):
    with pytest.raises(kl.UsageError, match="also updates kv"):
        kl.assert_matches(lambda x: x + 0, module := make(), torch.ones(8, 16, device=device))
    assert repr(module.kv) == repr(make().kv)


@pytest.mark.parametrize("stated", [{"example": torch.randn(8, 16)}, {"signature": ROWS}])
def test_a_kernel_whose_cache_grows_too_is_unchecked_and_not_wrong(stated):
    module = STATEFUL["attribute"]()
    impls = [module, STATEFUL["buffer"](), lambda x: module(x), lambda x: 2 * x]
    assert verdicts(kl.Problem(module, **stated), impls) == [*["unchecked"] * 3, "wrong"]


def test_a_counter_that_only_other_inputs_move_is_unchecked():
    def counting_large(self, x):
        self.overflows += int(x.abs().max() > 20)
        return x + 0

    problem = kl.Problem(Module(counting_large, overflows=0), example=torch.randn(8, 16))
    assert verdicts(problem, [lambda x: x + 0]) == ["unchecked"]


def masked(self, x):
    if (key := (len(x), x.dtype)) not in self.masks:
        self.masks[key] = torch.ones_like(x).tril()
        self.log.warning("Built a mask.")
    return x * self.masks[key]


def stashing(self, x):
    self.last, self.rows = x.tril(), len(x)
    return self.last + 0


def flagged(self, x):
    if not self.is_built:
        self.is_built, self.tables = True, (torch.ones_like(x).tril(), None)
    return x * self.tables[0]


@pytest.mark.parametrize(
    "module",
    [
        Module(masked, masks={}, log=logging.getLogger(__name__)),
        Module(stashing, last=None, rows=0),
        Module(flagged, is_built=False),
    ],
    ids=["mask", "stash", "flag"],
)
def test_a_cache_is_no_state(module, device):
    before, x = Attributes(module), torch.randn(8, 16, device=device)
    assert kl.assert_matches(torch.tril, module, x).equal(x.tril())
    assert not Attributes(module).changed_since(before)


def test_a_cache_beside_random_numbers_and_running_statistics_is_no_state(device):
    layers = torch.nn.BatchNorm1d(16), torch.nn.Dropout(), Module(flagged, is_built=False)
    model = torch.nn.Sequential(*layers).to(device)
    form = arguments_of(model, [torch.randn(8, 16, device=device)], {}).first_run()[0].form
    assert (len(form.buffers), form.counters, form.unjudged) == (3, (), ())


def test_a_length_beside_a_table_in_a_judged_buffer_is_no_state():
    def filling(self, x):
        if self.length < len(x):
            self.length, self.table = torch.tensor(len(x)), self.table + len(x)
        return x * self.table

    make = lambda: Module(filling, {"table": torch.zeros(16)}, length=0)  # noqa: E731
    x = torch.randn(8, 16)
    assert kl.assert_matches(make(), make(), x).equal(8 * x)


def test_the_calls_that_a_gpu_leaves_to_the_cpu_tell_the_same():
    for module, state in ((Module(shifted, pos=0), ["pos"]), (Module(stashing, rows=0), [])):
        arguments = arguments_of(module, [torch.randn(8, 16)], {})
        row = _Row(arguments.form, arguments.values, is_moved=True)
        assert row.state_among(["pos", "rows"]) == state


def test_a_module_with_no_state_is_called_as_often_as_a_function():
    def doubled(*args):
        calls.append(len(args))
        return 2 * args[-1]

    calls, x = [], torch.randn(8, 16)
    for reference in (Module(doubled), doubled):
        kl.assert_matches(lambda x: 2 * x, reference, x)
    assert calls.count(2) == calls.count(1)


def test_an_argument_that_counts_or_grows_is_refused_and_one_that_caches_is_not():
    x = torch.randn(8, 16)
    for step, state in ((shifted, {"pos": 0}), (appending, {"kv": []})):
        with pytest.raises(kl.UsageError, match="Each call of the reference changes"):
            kl.assert_matches(lambda s, x: x + 0, step, Module(None, **state), x)
    assert kl.assert_matches(flagged, flagged, Module(None, is_built=False), x).equal(x.tril())
