"""`tune --export` and `--trials` from end to end. Each function states its own time."""

import runpy
from pathlib import Path

import pytest

import kernellab as kl
from kernellab._files.outputs import RULE
from kernellab._remote import hosts

KERNELS = """
    import os, time, torch, kernellab as kl
    from kernellab._bench import sampling
    from kernellab._runtimes.protocols import Sample

    negate = kl.Problem(torch.neg, "x:f32[n] -> f32[n]")
    took = [1.0]

    def stated(sampler, call):
        took[0] = 1.0
        sampler._confirm(call, call.stage()())
        return Sample(100 * took[0], 100 * took[0], [])

    sampling.METHODS["cold"] = stated

    def fn(x, *, tile, fault=None):
        n = len(x)
        took[0] = 0.5 if fault else 1 + abs(tile[0] - n) / max(tile[0], n)
        if fault == "refuses" and n != 8:
            raise kl.Unsupported("only 8")
        if fault == "wrong" and n == 64:
            return x
        return -x

    TILES = {"tile": [(8, 1), (16, 1), (64, 1)]}
    plain = kl.Impl(fn, tune=TILES)
    faulty = kl.Impl(fn, tune=[TILES, {"tile": [(0, 1)], "fault": ["wrong", "refuses"]}])
    refusing = kl.Impl(fn, tune={"tile": [(0, 1)], "fault": "refuses"})

    def nearly(x, *, keeps_nan, fast_at):
        took[0] = 1.0 if len(x) == fast_at else 2.0 if keeps_nan else 1.01
        return -x if keeps_nan else (-x).where(~x.isnan(), 0)

    runner_up = kl.Impl(
        nearly, tune=[{"keeps_nan": True, "fast_at": [8, 64]}, {"keeps_nan": False, "fast_at": 0}]
    )

    def valley(x, *, block):
        took[0] = 1 + abs(block - 23) / 10
        return -x

    large = kl.Impl(valley, tune={"block": range(40)})
"""
FLAGS = ["--device", "cpu", "--rounds", "3"]
OPTIONS = {"device": "cpu", "rounds": 3, "export": "picks.py"}


@pytest.fixture(autouse=True)
def kernels(write):
    write("k.py", KERNELS)


def written():
    return runpy.run_path("picks.py")["config"]


def test_the_rule_picks_only_what_ran_there_and_is_wrong_nowhere(cli):
    flags = ["--case", "n=8,16,64", "--export", "picks.py", "--json", "r.json", *FLAGS]
    done = cli("tune", "k.py:negate", "k.py:faulty", *flags)
    result = kl.load("r.json")
    assert (done.returncode, result.status, result.export.outcome) == (1, 1, "missed")
    refusing, tiles = {"tile": (0, 1), "fault": "refuses"}, [{"tile": (n, 1)} for n in (16, 64)]
    assert [written()(n=n) for n in (8, 16, 64, 10**6)] == [refusing, *tiles, tiles[1]]
    # At 16 the best is right, but it is wrong at 64.
    assert [round(choice.loss, 6) for choice in result.export.choices] == [0, 1, 0]
    for text in (done.stdout, str(result), Path("picks.py").read_text()):
        assert "Configuration 0 does not run at 2 of the cases" in text
        assert "Tried 5 of 5 configurations at each case." in text
    assert "tile=(64, 1)" in done.stdout


def test_missing_the_share_gives_status_1_and_an_export_replaces_only_an_export(monkeypatch):
    def tune(**options):
        return kl.tune("k.py:negate", "k.py:plain", cases="n=8,16", **OPTIONS | options)

    result = tune(max_configs=1)
    assert (result.status, round(result.export.worst_loss, 6)) == (1, 0.5)
    assert "MISSED: it loses more than 3% at 1 case." in str(result)
    assert "25.0% on average and 50.0% at worst" in Path("picks.py").read_text()
    assert "MISSED" in result._as_markdown().decode()

    monkeypatch.setattr(hosts, "local_devices", lambda: ["cpu:0"])  # As on ssh and Ray.
    result = tune(within="60%", device="all")
    assert round(result.export.worst_loss, 6) == 0.5
    assert (result.status, len(result.export.configs)) == (0, 1)
    text = Path("picks.py").read_text()
    assert "within 60%" in text
    for edited in (f"{text}MINE = 1\n", text.replace("CONFIGS[0]", "CONFIGS[-1]")):
        Path("picks.py").write_text(edited)
        with pytest.raises(kl.UsageError, match="kernellab wrote, or has been edited"):
            tune()
    Path("picks.py").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert RULE.may_replace(Path("picks.py"))


def test_a_pick_that_won_nowhere_gets_the_whole_check():
    result = kl.tune("k.py:negate", "k.py:runner_up", cases="n=8,64", require="nan", **OPTIONS)
    assert [written()(n=n) for n in (8, 64)] == [{"keeps_nan": True, "fast_at": n} for n in (8, 64)]
    assert (result.status, result.export.outcome) == (1, "holds")


def test_a_case_with_no_configuration_gives_no_file():
    result = kl.tune("k.py:negate", "k.py:refusing", cases="n=8,16", **OPTIONS)
    assert (result.status, result.export.cause) == (3, "none-right")
    assert not Path("picks.py").exists()
    assert "picks.py was NOT written. No configuration" in str(result)


def test_a_large_space_is_searched_and_its_winner_kept():
    options = {"cases": "n=8", "device": "cpu", "rounds": 3}
    result = kl.tune("k.py:negate", "k.py:large", trials=14, **options)
    tried = [run for run in result.runs if run.config]
    assert [run.config for run in tried if run.time_us] == [{"block": 23}]
    for run in tried:  # Across the passes too.
        assert (run.behind or 1) == pytest.approx(1 + abs(run.config["block"] - 23) / 10)
    assert (result.status, len(result.runs)) == (0, 15)
    assert "Tried 14 of 40 configurations. A larger --trials" in str(result)
    assert kl.check("k.py:negate", "k.py:large", cases="n=8").runs[0].config == {"block": 23}


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--export picks.txt", "such as configs.py"),
        ("--export k.py", "k.py exists"),
        ("--export p.py --json p.py", "two outputs"),
        ("--export p.py --within 3", "such as 2%"),
        ("--export p.py --max-configs 0", "from 1 to 64"),
        ("--export p.py --compile-only", "Leave out --compile-only"),
        ("--export p.py --watch", "Leave it out of --watch"),
        ("--within 1%", "Add --export"),
        ("--trials 0", "above 0"),
    ],
)
def test_bad_options_are_refused_before_anything_runs(cli, flags, said):
    done = cli("tune", "missing.py:negate", "missing.py:plain", *flags.split(), *FLAGS)
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr
