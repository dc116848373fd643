"""A kernel may return a view of its own table, and no stale buffer."""

import os

import numpy as np
import pytest
import torch

import kernellab as kl

ANGLES = "x:f32[n,16] -> f32[n,16], f32[n]"


def cosines(length, device):
    return torch.arange(length, device=device).float().cos()


def reference(x):
    return 2 * x, cosines(len(x), x.device)


class Rotary(torch.nn.Module):
    table = None

    def forward(self, x):
        if self.table is None or len(self.table) < len(x):
            self.table = torch.zeros(len(x), device=x.device).copy_(cosines(len(x), x.device))
        return 2 * x, self.table[: len(x)]


def remembering(fn, key):
    """It is right, but writes nothing when it meets the same key again."""
    known = {}

    def kernel(*args):
        if key(*args) not in known:
            known[key(*args)] = fn(*args)
        return known[key(*args)]

    return kernel


def by_values(*tensors):
    return str([tensor.tolist() for tensor in tensors])


def test_a_table_is_right_and_a_remembered_result_is_wrong(device):
    table = remembering(cosines, lambda *args: args)
    impls = {
        "module": Rotary(),
        "function": lambda x: (2 * x, table(len(x), x.device)),
        "remembered": remembering(reference, by_values),
        "other table": lambda x: (2 * x, table(len(x) + 1, x.device)[1:]),
    }
    runs = kl.check(kl.Problem(reference, ANGLES), impls, cases="n=8", device=device).runs
    assert [run.verdict for run in runs] == ["right", "right", "wrong", "wrong"]


@pytest.mark.parametrize("cache", ["cold", "rotating"])
def test_a_table_stays_whole_while_it_is_timed(cache, device):
    def at(x, pos):
        return 2 * x, cosines(64, x.device)[pos.item() : pos.item() + 4]

    table = remembering(cosines, lambda *args: args)
    problem = kl.Problem(at, "x:f32[n] pos:i64[] in 0..60 -> f32[n], f32[4]")
    kernel = lambda x, pos: (2 * x, table(64, x.device)[pos.item() : pos.item() + 4])  # noqa: E731
    result = kl.bench(problem, kernel, cases="n=8", rounds=3, cache=cache, device=device)
    assert [(run.verdict, bool(run.time_us)) for run in result.runs] == [("right", True)] * 2


def test_a_table_stays_whole_in_a_worker_that_did_not_check_it(device):
    impls = {"keeps": Rotary(), "crashes": lambda x: os.abort()}
    result = kl.bench(kl.Problem(reference, ANGLES), impls, cases="n=8", rounds=3, device=device)
    assert [run.verdict for run in result.runs] == ["right", "crashed", "right"]
    assert result.runs[0].time_us


def test_assert_matches_leaves_a_table_whole(device):
    module, x = Rotary(), torch.randn(8, 16, device=device)
    for right in (reference, module, Rotary()):
        kl.assert_matches(module, right, x)
        assert module.table.equal(cosines(8, device))


def test_a_table_may_be_a_buffer_or_belong_to_numpy():
    class Buffered(Rotary):
        def __init__(self):
            super().__init__()
            self.register_buffer("angles", cosines(32, "cpu"))

        def forward(self, x):
            return 2 * x, self.angles[: len(x)]

    x, array = torch.randn(8, 16), cosines(8, "cpu").numpy().copy()
    kl.assert_matches(Buffered(), Buffered(), x)
    kl.assert_matches(lambda x: (2 * x, torch.from_numpy(array)), reference, x)
    assert np.array_equal(array, cosines(8, "cpu").numpy())


def test_an_index_may_choose_the_part_of_a_table(device):
    table, ids = cosines(64, device), torch.arange(5, 13, device=device)
    view = lambda ids: table[int(ids[0]) :][: len(ids)]  # noqa: E731
    assert kl.assert_matches(view, view, ids).equal(cosines(64, device)[5:13])


@pytest.mark.parametrize("x", [torch.randn(8), torch.zeros(8), torch.arange(8)])
def test_assert_matches_refuses_a_stale_buffer_and_restores_it(x, device):
    kernel, x = remembering(lambda x: x + 1, len), x.to(device)
    with pytest.raises(AssertionError, match="did not write these again"):
        kl.assert_matches(kernel, lambda x: x + 1, x)
    assert kernel(x).equal(x + 1)


def test_a_static_buffer_must_be_written_whole(device):
    static, x = torch.zeros(8, device=device), torch.randn(8, device=device)
    padded = lambda x: torch.cat([x[:7], 0 * x[:1].abs()])  # noqa: E731
    kl.assert_matches(lambda x: static.copy_(padded(x)), padded, x)
    with pytest.raises(AssertionError, match="1 of 8"):
        kl.assert_matches(lambda x: (static[:7].copy_(x[:7]), static)[1], padded, x)


def test_a_kernel_that_keeps_nothing_costs_no_further_call_of_the_reference(monkeypatch, device):
    monkeypatch.setattr("kernellab._check.oracle.tables_among", None)
    x = torch.randn(8, 16, device=device)
    for kernel in (torch.neg, lambda x: torch.neg(x, out=torch.empty_like(x)), lambda x: (-x)[:]):
        assert kl.assert_matches(kernel, torch.neg, x, backward=False).equal(-x)
    assert kl.assert_matches(torch.neg, torch.neg, x, backward=True).equal(-x)
