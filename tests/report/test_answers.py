"""The answer claims no more than the runs show."""

import pytest

import kernellab as kl


def untimed(impl, verdict, **fields):
    return kl.Run(problem="p", case={"n": 7}, impl=impl, verdict=verdict, **fields)


@pytest.fixture
def markdown(tmp_path):
    def markdown(*runs, **flags):
        kl.Result(list(runs), **flags).save(tmp_path / "r.MD")
        return (tmp_path / "r.MD").read_text()

    return markdown


@pytest.mark.parametrize(
    ("rivals", "answer"),
    [
        ([("a", 4, 1), ("a", 1, 2)], "a wins: 2.000× as fast as base"),
        ([("a", 0.5), ("b", 0.8)], "base wins: b reaches 0.800× of its speed"),
        ([("a", 1.002)], "a is as fast as base"),
        ([("a", 1.2, 64, 0.5)], "No clear winner: a measures 1.200× as fast as base"),
        ([("a", 2), ("b", 1.999)], "a is 2.000× as fast as base, and too close to b to rank"),
        ([("all", 2, 1), ("all", 2, 2), ("easy", 9, 1)], "all is 2.000× as fast as base"),
        ([("all", 0.5, 1), ("all", 0.5, 2), ("easy", 9, 1)], "all is 0.500× as fast as base"),
        ([], "Nothing that is right throughout was timed against base"),
    ],
)
def test_who_wins(markdown, timed, rivals, answer):
    assert markdown(timed("base"), *(timed(*r) for r in rivals)).startswith(f"**{answer}**")


def test_a_kernel_that_is_wrong_anywhere_cannot_win(markdown, timed):
    text = markdown(timed("cheat", 9), untimed("cheat", "wrong"), timed("fair", 2))
    assert text.startswith("**fair wins")
    assert "- cheat is wrong in 1 of 2 runs." in text
    assert "wins" not in markdown(timed("base"), untimed("base", "wrong"), timed("fair", 0.5))


def test_a_configuration_that_tuning_threw_out_is_named_and_costs_no_win(markdown, timed):
    text = markdown(timed("a", 2, config={"B": 1}), untimed("a", "wrong", config={"B": 2}))
    assert text.startswith("**a wins")
    assert "a is wrong in 1 of 2" in text


@pytest.mark.parametrize("field", ["device", "timer", "cache", "dtype", "baseline"])
def test_what_cannot_be_compared_is_ranked_apart(markdown, timed, field):
    text = markdown(timed("a", 2), timed("a", 0.5, **{field: "other"}))
    assert text.startswith("**Of 2 comparisons with a baseline, the best kernel is faster in 1, ")


@pytest.mark.parametrize(
    ("verdicts", "answer"),
    [
        (["right"], "k0 is right at every case that ran"),
        (["right", "compiled"], "k0 is right at every case that ran"),
        (["right", "timed-out", "unsupported"], "1 of 2 implementations fails"),
        (["compiled", "compiled"], "2 implementations compiled, and never ran"),
        (["unsupported"], "Nothing ran, so nothing is proved"),
        ([], "Nothing ran, so nothing is proved"),
    ],
)
def test_with_no_times_the_verdicts_answer(markdown, verdicts, answer):
    runs = [untimed(f"k{at}", verdict) for at, verdict in enumerate(verdicts)]
    assert markdown(*runs).startswith(f"**{answer}**")


def test_a_required_property_that_does_not_hold_is_in_the_answer(markdown):
    text = markdown(untimed("k", "right", required=["graph"]))
    assert text.startswith("**k is right, but what is required does not hold: graph**")


def test_what_never_ran_and_an_interruption_are_said(markdown, timed):
    text = markdown(timed("a"), untimed("b", "unsupported", named=True), interrupted=True)
    assert "- b ran at no case here.\n- Interrupted" in text


def test_a_failure_outside_a_suites_inputs_is_said_at_the_top(markdown, timed):
    text = markdown(timed("a", in_range_only=True))
    assert "- a fails outside its suite's own inputs." in text


def test_the_markdown_fits_a_comment(markdown, timed):
    runs = [timed("_" * 999, n=n, config={"*" * 999: n}) for n in range(1, 200)]
    assert len(markdown(*runs)) < 65_536


def test_too_many_plots_are_cut_and_that_is_said(timed, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("kernellab._report.plots.MAX_PLOTS", 1)
    written = kl.Result([timed("a", problem=name) for name in "pq"]).report(tmp_path)
    assert [path.name for path in written] == ["report.html", "report.md", "p.svg", "p.png"]
    assert "first 1 of 2 plots" in caplog.text
