import pytest

import kernellab as kl


def near(value, width=0.002):
    return kl.Interval(value, value * (1 - width), value * (1 + width))


def result(mine_us, baseline_us=100.0, verdict="right", width=0.002, torch="2.11", **fields):
    shared = {"problem": "gemm", "case": {"n": 8}, "device": "H100", "timer": "cupti"} | fields
    runs = [kl.Run(impl="mine", verdict=verdict, **shared)]
    if verdict == "right":
        speedup = near(baseline_us / mine_us, width) if baseline_us else None
        timed = {"time_us": near(mine_us, width), "speedup": speedup}
        runs = [kl.Run(impl="mine", verdict=verdict, baseline="base", **timed, **shared)]
    if baseline_us:
        timed = {"time_us": near(baseline_us), "speedup": near(1, 0)}
        runs.append(kl.Run(impl="base", verdict="right", baseline="base", **timed, **shared))
    return kl.Result(runs, {"torch": torch})


@pytest.mark.parametrize(
    ("new", "outcome", "status"),
    [
        (result(50), "same", 0),
        (result(53), "regressed", 1),
        (result(53, width=0.1), "unclear", 3),
        (result(50, width=0.1), "unclear", 0),
        (result(45), "improved", 0),
        (result(60, baseline_us=120), "same", 0),
        (result(50, baseline_us=90), "regressed", 1),
        (result(60, baseline_us=None), "regressed", 1),
        (result(50, verdict="wrong"), "lost", 1),
        (result(50, verdict="unsupported"), "lost", 1),
        (result(99, device="H200"), "not compared", 3),
        (result(99, timer="events"), "not compared", 3),
        (kl.Result(result(50).runs[1:]), "lost", 1),
    ],
)
def test_outcomes(new, outcome, status):
    comparison = kl.compare(result(50), new)
    assert (comparison.changes[0].outcome, comparison.status) == (outcome, status)


def test_the_command_says_what_differs_and_takes_a_threshold(cli, tmp_path):
    old, new = tmp_path / "old.json", tmp_path / "new.json"
    result(50).save(old)
    result(53, torch="2.13").save(new)
    assert cli("compare", old, new, "--threshold", "10%").returncode == 0
    done = cli("compare", old, new, "--markdown")
    assert done.returncode == 1
    assert "| mine | 50.00 µs | 53.00 µs | 0.943×" in done.stdout
    assert "The torch differs: 2.11 → 2.13." in done.stdout


def test_results_with_nothing_in_common_are_refused():
    with pytest.raises(kl.UsageError, match="share no run"):
        kl.compare(result(50), result(50, problem="add"))
