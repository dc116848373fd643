"""A module's updates of its buffers are judged as updates of inputs are."""

import pytest
import torch
import torch.nn.functional as F

import kernellab as kl

ROWS = "x:T[n,16] -> T[n,16]"


class Average(torch.nn.Module):
    """It assigns to its buffer, after the result has used it."""

    def __init__(self, decay=0.9, name="mean"):
        super().__init__()
        self.decay, self.name = decay, name
        self.register_buffer(name, torch.zeros(16))

    def forward(self, x):
        y = x * (mean := getattr(self, self.name))
        setattr(self, self.name, self.decay * mean + 0.1 * x.detach().mean(0))
        return y


class Growing(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.zeros(0, 16))

    def forward(self, x):
        self.cache = torch.cat([self.cache, x])
        return 2 * x


def verdicts(problem, impls, **options):
    named = {str(at): impl for at, impl in enumerate(impls)}
    return [run.verdict for run in kl.check(problem, named, cases="n=8", **options).runs]


@pytest.mark.parametrize("backward", [False, True])
def test_running_statistics_are_judged(backward, device):
    def updating(x, w, b, mean, var, count):
        count += 1
        return F.batch_norm(x, mean, var, w, b, training=True)

    norm = torch.nn.BatchNorm1d(16)
    impls = {
        updating: "right",
        lambda x: norm(x): "right",
        torch.nn.BatchNorm1d(16): "right",
        torch.nn.BatchNorm1d(16, momentum=0.2): "wrong",
        lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True): "wrong",
        torch.nn.BatchNorm1d(16, track_running_stats=False): "unsupported",
    }
    stated = {"example": torch.randn(8, 16)} if backward else {"signature": ROWS}
    problem = kl.Problem(norm, **stated)
    assert verdicts(problem, impls, backward=backward, device=device) == list(impls.values())
    assert norm.num_batches_tracked == 0


@pytest.mark.parametrize("backward", [False, True])
def test_an_assignment_is_an_update_and_a_buffer_of_zeros_is_varied(backward):
    problem = kl.Problem(Average(), example=torch.randn(8, 16))
    impls = [Average(name="other"), Average(decay=0.8)]
    assert verdicts(problem, impls, backward=backward) == ["right", "wrong"]


class Unregistered(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.cache = torch.zeros(16)

    def forward(self, x):
        self.cache.copy_(x[0])
        return 2 * x


class ThroughData(Unregistered):
    def forward(self, x):
        self.cache.data.add_(x[0])
        return 2 * x


class Assigned(Unregistered):
    def forward(self, x):
        self.cache = 0.9 * self.cache + x[0]
        return 2 * x


class InList(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.cache = [torch.zeros(16)]

    def forward(self, x):
        self.cache[0] += x[0]
        return 2 * x


class FromNone(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("cache", None)

    def forward(self, x):
        self.cache = x if self.cache is None else torch.cat([self.cache, x])
        return 2 * x


@pytest.mark.parametrize("module", [Growing, Unregistered, ThroughData, Assigned, InList, FromNone])
def test_an_update_that_cannot_be_judged_does_not_pass(module):
    x = torch.randn(8, 16)
    result = kl.check(kl.Problem(module(), example=x), lambda x: 2 * x, cases="n=8")
    assert (result.status, result.runs[0].verdict) == (3, "unchecked")
    with pytest.raises(kl.UsageError, match="also updates cache"):
        kl.assert_matches(lambda x: 2 * x, reference := module(), x)
    assert repr(reference.cache) == repr(module().cache)


def test_assert_matches_judges_buffers_whatever_the_kernels_own_hold():
    mine, norm, x = torch.nn.BatchNorm1d(16), torch.nn.BatchNorm1d(16), torch.randn(8, 16)
    for backward in (False, True):
        kl.assert_matches(mine, norm, x, backward=backward)
    assert (mine.num_batches_tracked, norm.num_batches_tracked) == (2, 0)
    with pytest.raises(AssertionError, match="running_mean"):
        kl.assert_matches(torch.nn.BatchNorm1d(16, momentum=0.2), norm, x)


class Smallest(torch.nn.Module):
    """Only small inputs change its buffer."""

    def __init__(self):
        super().__init__()
        self.register_buffer("least", torch.tensor(0.05))

    def forward(self, x):
        self.least = torch.minimum(self.least, x.abs().mean())
        return 2 * x


def test_an_assignment_counts_whichever_call_makes_it():
    problem = kl.Problem(Smallest(), example=torch.randn(8, 16))
    assert verdicts(problem, [lambda x: 2 * x]) == ["unchecked"]


class Rotary(torch.nn.Module):
    """It grows its table when needed, and notes the length beside it."""

    def __init__(self, start, is_buffer):
        super().__init__()
        self.length = 0 if start is None else len(start)
        if is_buffer:
            self.register_buffer("table", start, persistent=False)
        else:
            self.table = start

    def forward(self, x):
        if len(x) > self.length:
            self.length, self.table = len(x), cosines(len(x))
        return x * self.table[: len(x)]


def cosines(length):
    return torch.arange(length)[:, None].cos()


@pytest.mark.parametrize("is_buffer", [False, True])
@pytest.mark.parametrize("start", [None, cosines(4)], ids=["none", "short"])
def test_a_cache_that_grows_is_no_update_and_the_module_stays_as_it_was(start, is_buffer):
    module, x = Rotary(start, is_buffer), torch.randn(8, 16)
    problem = kl.Problem(module, example=x)
    kl.assert_matches(kernel := lambda x: x * cosines(len(x)), module, x)
    assert module.table is start
    assert module.length == Rotary(start, is_buffer).length
    assert verdicts(problem, [module, lambda x: module(x), kernel]) == ["right"] * 3


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_attributes_that_follow_the_weights_are_no_updates():
    for module in (torch.nn.utils.weight_norm(torch.nn.Linear(4, 4)), torch.nn.GRU(4, 4)):
        module.requires_grad_(False)(x := torch.randn(2, 4))
        for weight in module.parameters():
            weight.mul_(2)
        kl.assert_matches(module, module, x)


class Cache(torch.nn.Module):
    """It writes the first rows of its input at `pos`, or else at the start."""

    def __init__(self, room, rows, reads_pos=True):
        super().__init__()
        self.rows, self.reads_pos = rows, reads_pos
        self.register_buffer("keys", torch.zeros(room, 16))
        self.register_buffer("pos", torch.tensor(0))

    def forward(self, x):
        new = x[: self.rows]
        self.keys.index_copy_(0, self.pos * self.reads_pos + torch.arange(len(new)), new)
        self.pos += len(new)
        return 2 * x


@pytest.mark.parametrize("stated", [{"example": torch.randn(8, 16)}, {"signature": ROWS}])
@pytest.mark.parametrize(("room", "rows"), [(2, 1), (20, None)])
def test_a_position_takes_its_later_values_but_never_leaves_the_cache(room, rows, stated):
    problem = kl.Problem(Cache(room, rows), **stated)
    assert verdicts(problem, [Cache(room, rows), Cache(room, rows, False)]) == ["right", "wrong"]
    [pos] = [each for each in problem._parsed.tensors if each.name == "pos"]
    assert all(pos.domain[1]({"n": n}) - 1 + (rows or n) <= room for n in range(1, 21))


def test_a_count_of_batches_takes_its_later_values(device):
    norm = torch.nn.BatchNorm1d(16, momentum=None).to(device)
    problem = kl.Problem(norm, example=torch.randn(8, 16, device=device))
    assert verdicts(problem, [torch.nn.BatchNorm1d(16, momentum=1.0)], device=device) == ["wrong"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_observer_that_starts_at_infinity_is_right_against_itself():
    quantiser = torch.ao.quantization.FakeQuantize()
    problem = kl.Problem(quantiser, example=torch.randn(8, 16))
    assert "min_val:T[] in -" in problem.signature
    assert [run.verdict for run in kl.check(problem, quantiser, cases=problem.cases).runs] == [
        "right"
    ]


def test_a_reference_may_assert_that_an_edge_case_is_none_of_its_inputs():
    def rounded(x):
        assert x.any()
        return x.int().float()

    assert verdicts(kl.Problem(rounded, ROWS), [lambda x: x.int().float()]) == ["right"]


class Flagged(torch.nn.Module):
    """A Python flag says whether its buffer holds anything yet."""

    def __init__(self):
        super().__init__()
        self.is_set = False
        self.register_buffer("mean", torch.zeros(16))

    def forward(self, x):
        self.mean.lerp_(x.mean(0), 0.1 if self.is_set else 1.0)
        self.is_set = True
        return x - self.mean


def test_a_flag_is_put_back_with_the_buffer_that_it_describes():
    problem = kl.Problem(module := Flagged(), example=torch.randn(8, 16))
    assert verdicts(problem, [module, Flagged(), lambda x: module(x)]) == ["right"] * 3
