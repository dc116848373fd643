import json
import os
from pathlib import Path

import pytest
import torch

import kernellab as kl

NEGATE = kl.Problem(torch.neg, "x:f32[n] -> f32[n]")
OPTIONS = {"cases": {"n": 1000}, "device": "cpu", "budget": 0.05}

AUTOTUNED = """
    import torch, triton, triton.language as tl
    import kernellab as kl

    negate = kl.Problem(torch.neg, "x:f32[n] -> f32[n]")
    total = kl.Problem(lambda x, sum: sum.add_(x.sum()), "x:f32[n] sum:f32[1] -> ()", mutates="sum")

    @triton.autotune([triton.Config({"HALF": half}) for half in (0, 1)], key=["n"])
    @triton.jit
    def half_kernel(x, out, n, HALF: tl.constexpr):
        i = HALF * 512 + tl.arange(0, 512)
        tl.store(out + i, -tl.load(x + i, i < n), i < n)

    def halves(x, out): half_kernel[(1,)](x, out, len(x))

    @triton.autotune([triton.Config({"BLOCK": b}) for b in (64, 256, 1024)], key=["n"])
    @triton.jit
    def sum_kernel(x, out, n, BLOCK: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.atomic_add(out, tl.sum(tl.load(x + i, i < n, 0.0)))

    def atomics(x, sum):
        sum_kernel[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, sum, len(x))
"""


def test_the_fastest_right_configuration_wins_and_bench_uses_it(spend):
    def negate(x, *, seconds, fault=None):
        if fault == "dies":
            os.abort()
        spend(seconds)
        return x if fault == "wrong" else -x

    space = [{"seconds": [6, 1, 3]}, {"seconds": 0, "fault": ["wrong", "dies"]}]
    impl = kl.Impl(negate, tune=space)
    assert kl.check(NEGATE, impl, cases={"n": 1000}, device="cpu").runs[0].config == {}

    result = kl.tune(NEGATE, impl, **OPTIONS)
    assert [run.verdict for run in result.runs] == [*["right"] * 3, "wrong", "crashed", "right"]
    assert [run.config for run in result.runs if run.time_us] == [{"seconds": 1}, {}]
    assert "seconds=1" in result.runs[1].notes[-1]
    assert result.status == 1

    assert kl.bench(NEGATE, impl, **OPTIONS).runs[0].config == {"seconds": 1}
    assert kl.check(NEGATE, impl, cases={"n": 999}, device="cpu").runs[0].config == {}


def test_a_winner_is_forgotten_when_its_source_changes_and_not_when_other_code_does(write):
    source = """
        import torch, kernellab as kl
        def helper(x): return {}
        def unrelated(): return {}
        negate = kl.Problem(torch.neg, "x:f32[n] -> f32[n]")
        impl = kl.Impl(lambda x, block: helper(x), tune={{"block": [1, 2]}})
    """

    def config():
        return kl.bench("k.py:negate", "k.py:impl", **OPTIONS).runs[0].config

    write("k.py", source.format("-x", 1))
    assert kl.tune("k.py:negate", "k.py:impl", **OPTIONS).ok
    write("k.py", source.format("-x", 2))
    assert config()
    (stored,) = Path(os.environ["KERNELLAB_CACHE"]).glob("tuned/*.json")
    sample = (Path(__file__).parents[1] / "samples/winner-1.json").read_text()
    assert json.loads(stored.read_text()).keys() == json.loads(sample).keys()
    stored.write_text(sample)
    assert config() == {"block": 2}
    stored.write_text(sample[:20])
    assert not config()
    stored.write_text(sample)
    write("k.py", source.format("0 - x", 2))
    assert not config()


def test_two_configurations_that_each_write_half_are_both_wrong(write, device):
    write("k.py", AUTOTUNED)
    options = OPTIONS | {"device": device}
    runs = kl.tune("k.py:negate", "k.py:halves", **options).runs
    assert [(run.config["HALF"], run.verdict) for run in runs[:2]] == [(0, "wrong"), (1, "wrong")]
    assert kl.bench("k.py:negate", "k.py:halves", **options).runs[0].verdict == "wrong"


def test_a_sum_by_atomics_is_tuned_from_clean_buffers(write, device):
    write("k.py", AUTOTUNED)
    result = kl.tune("k.py:total", "k.py:atomics", **OPTIONS | {"device": device})
    assert [run.verdict for run in result.runs if run.config] == ["right"] * 3, result
    assert device == "cpu" or "triton.Config({'BLOCK': " in str(result)


def test_nothing_to_tune_is_said():
    with pytest.raises(kl.UsageError, match="neg has nothing to tune"):
        kl.tune(NEGATE, torch.neg, **OPTIONS)
