"""The choice of configurations, their rule and its source, on made-up times."""

import ast
import itertools
import math
import random

import numpy as np
import pytest
import torch

import kernellab as kl
from kernellab._bench.decision_tree import fit
from kernellab._bench.search import Search, batch_sizes
from kernellab._bench.selection import select
from kernellab._model.export import Choice, Export, branches, outcome_of, pick
from kernellab._model.literals import literal
from kernellab._report.exported_source import as_source

WITHIN = 0.03


def random_losses(rng, cases, configs):
    times = np.exp(rng.normal(0, rng.choice([0.02, 0.1, 1]), (cases, configs)))
    refused = rng.random(times.shape) < rng.choice([0, 0.3, 0.6])
    refused[np.arange(cases), rng.integers(configs, size=cases)] = False
    times[refused] = np.inf
    return times / times.min(axis=1, keepdims=True) - 1


def fewest(serves, most):
    sets = (s for n in range(most) for s in itertools.combinations(range(serves.shape[1]), n + 1))
    return next((len(s) for s in sets if serves[:, s].any(axis=1).all()), None)


def source_of(rule, cases, sources, impl="mine", device="card"):
    values = [{k: v for k, v in c.items() if k not in ("dtype", "layout")} for c in cases]
    choices = [Choice(v, "f16", "contiguous", 0) for v in values]
    export = Export(
        path="x.py", within=WITHIN, max_configs=4, outcome="holds", configs=sources,
        sources=sources, rule=rule, choices=choices,
    )  # fmt: skip
    run = kl.Run(problem=impl, case={}, impl=impl, verdict="right", best=True, device=device)
    return as_source(export, [run], {"torch": device})


def function_of(rule, cases, count):
    exec(source_of(rule, cases, [{"at": str(at)} for at in range(count)]), scope := {})
    return lambda **case: scope["config"](**case)["at"]


def test_the_selection_is_as_small_as_brute_force_finds_and_leaves_no_case_bare():
    rng, seen = np.random.default_rng(0), set()
    for _ in range(300):
        losses = random_losses(rng, rng.integers(1, 9), rng.integers(1, 8))
        chosen = select(losses, WITHIN, most := int(rng.integers(1, 5)))
        if not fewest(np.isfinite(losses), most):
            assert chosen is None
            seen.add("bare")
            continue
        worst = losses[:, chosen].min(axis=1).max()
        assert len(chosen) <= most
        assert math.isfinite(worst)
        everywhere = np.isfinite(losses).all(axis=0)
        safe = fewest((losses <= WITHIN) & everywhere, most)
        if needed := safe or fewest(losses <= WITHIN, most):
            assert (len(chosen), worst <= WITHIN) == (needed, True)
            assert not safe or everywhere[chosen].all()
        seen.add("safe" if safe else "met" if needed else "missed")
    assert seen == {"bare", "safe", "met", "missed"}


def test_the_source_picks_what_the_rule_picks_and_never_what_did_not_run():
    rng, tests = np.random.default_rng(1), set()

    def case():
        sizes = {name: int(rng.choice([0, 1, 7, 64, 100, 4096, 2**40])) for name in "mn"}
        kinds = {"dtype": ["f16", "bf16"], "layout": ["contiguous", "padded"], "mode": ["a", "b"]}
        others = {name: str(rng.choice(values)) for name, values in kinds.items()}
        return {**sizes, **others, "causal": bool(rng.integers(2)), "p": float(rng.integers(3) / 8)}

    for _ in range(60):
        cases = list({repr(each): each for each in (case() for _ in range(14))}.values())
        losses = random_losses(rng, len(cases), 4)
        rule = fit(cases, losses, WITHIN)
        written = function_of(rule, cases, 4)
        read = {name for branch in branches(rule) for name in branch.condition.names}
        tests |= {branch.condition.test for branch in branches(rule)}
        for at, each in enumerate([*cases, *(case() | {"m": 33 * n} for n in range(9))]):
            given = {k: v for k, v in each.items() if k != "layout" or k in read}
            assert written(**given) == pick(rule, each)
            assert at >= len(cases) or losses[at, pick(rule, each)] <= WITHIN
    assert tests == {"is", "at-most", "multiple-of"}


def test_a_rule_that_stops_growing_still_avoids_refusals_or_gives_up():
    rng, cases = np.random.default_rng(2), [{"n": 2 * n + 1} for n in range(400)]
    losses = rng.permuted(np.tile([0, 0.5], (400, 1)), axis=1)
    assert len(list(branches(fit(cases, losses, WITHIN)))) < 16
    losses[::20] = [[0, np.inf], [np.inf, 0]] * 10
    rule = fit(cases, losses, WITHIN)
    assert all(math.isfinite(losses[at, pick(rule, case)]) for at, case in enumerate(cases))
    assert fit(cases, np.where(losses > 0, np.inf, 0), WITHIN) is None


def test_a_size_that_was_not_measured_goes_with_its_like():
    cases = [{"m": m, "n": n} for m in (16, 256, 4096) for n in (16, 256, 4096)]
    small = np.array([case["m"] * case["n"] <= 65536 for case in cases])
    noise = np.random.default_rng(3).random((9, 2)) * 0.02
    rule = fit(cases, np.stack([~small, small], axis=1) + noise, WITHIN)
    assert len(list(branches(rule))) == 1
    written = function_of(rule, cases, 2)
    sizes = [(1, 1), (300, 300), (1000, 1000), (10**6, 10**6)]
    assert [written(m=m, n=n) for m, n in sizes] == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("name", "values", "given"),
    [
        ("dtype", ["f16", "bf16"], [torch.float16, torch.bfloat16]),
        ("stride", ["(2,2)", "(1,1)"], [(2, 2), (1, 1)]),
        ("p", ["inf", 2.0], [math.inf, 2.0]),
    ],
)
def test_the_function_takes_values_as_a_program_has_them(name, values, given):
    cases = [{name: value} for value in values]
    written = function_of(fit(cases, 1 - np.eye(2), WITHIN), cases, 2)
    assert [written(**{name: value}) for value in given] == [0, 1]


def test_users_text_stays_text():
    class Sly(str):
        __repr__ = lambda self: "exit()"  # noqa: E731

    pieces = ["'", '"', '"""', "\\", "\n", "\r", "\f", "\0", "\u2028", "#", "exit()", "é", " "]
    rng = random.Random(4)
    for text in ("".join(rng.choices([*pieces, "coding: utf-7"], k=6)) for _ in range(100)):
        config = {text: Sly(text), "tile": (1, [text], {text: None}, (2.5,))}
        cases = [{text: text, "in": 1, "dict": 1}, {text: "other", "in": 1, "dict": 1}]
        sources = [{name: literal(value) for name, value in config.items()}, {}]
        source = source_of(fit(cases, 1 - np.eye(2), WITHIN), cases, sources, text, text).encode()
        _, function = ast.parse(source).body
        exec(source, scope := {"exit": pytest.fail})
        assert scope["config"](**{function.args.kwonlyargs[0].arg: text}) == config
    assert literal((1, torch.float16)) is None


def test_an_outcome_needs_the_whole_interval_on_one_side_of_the_share():
    ends = [(0.5, 0.4, 0.6), (1.02, 1.01, 1.029), (1.02, 1.0, 1.04), (1.05, 1.04, 1.06)]
    choices = [Choice({}, None, "contiguous", 0, kl.Interval(*each)) for each in ends]
    outcomes = [outcome_of(choices[: at + 1], WITHIN) for at in range(4)]
    assert (outcomes, choices[0].loss) == (["holds", "holds", "unclear", "missed"], 0)


def test_the_search_keeps_to_its_trials_and_beats_a_sample_of_that_size():
    axes = {"bm": [16, 32, 64, 128, 256], "bn": [16, 32, 64, 128, 256], "bk": [16, 32, 64, 128]}
    axes |= {"warps": [1, 2, 4, 8], "stages": [2, 4, 8, 16, 32]}
    space = [dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values())]
    found = 0
    for seed in range(20):
        best = random.Random(-seed - 100).choice(space)
        times = [sum(math.log2(c[name] / best[name]) ** 2 for name in axes) for c in space]
        search, tried = Search(space, seed), []
        for size in batch_sizes(len(space), 128):
            tried += search.batch(size, tried, sorted(tried, key=times.__getitem__)[:1])
        assert (len(tried), len(set(tried)), tried[0]) == (128, 128, 0)
        found += min(times[at] for at in tried) == 0
    assert found >= 18  # A sample would find it about once.
    assert all(sum(batch_sizes(50, trials)) == trials for trials in range(1, 50))
