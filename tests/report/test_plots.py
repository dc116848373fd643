import json
import random
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest

import kernellab as kl
from kernellab._files.reading import read_json
from kernellab._formats.sporkbench import data_file
from kernellab._report.curves import curves_of

SAMPLE = Path(__file__).parents[1] / "samples" / "sporkbench_data.json"


def run(impl, time_us, problem="gemm", **fields):
    timing = {"verdict": "unsupported"}
    if time_us:
        timing = {"verdict": "right", "samples_us": [time_us] * 4, "baseline": "cublas"}
        timing["time_us"] = kl.Interval(time_us, time_us, time_us)
    return kl.Run(problem=problem, impl=impl, **{"flops": 1e6, **timing, **fields})


def rates(sweep):
    return {c.label: {n: round(p.value, 3) for n, p in c.points.items()} for c in curves_of(sweep)}


def test_the_best_at_each_size_is_the_one_that_was_measured_again():
    times = {"cublas": (1, 1), "steady": (2, 2), "lucky": (4, 2.5), "partial": (0.5, None)}
    runs = [
        run(impl, time, case={"n": n}, best=(impl, n) in [("partial", 8), ("lucky", 16)])
        for impl, pair in times.items()
        for n, time in zip((8, 16), pair, strict=True)
    ]
    [sweep] = kl.Result(runs)._sweeps()
    assert rates(sweep) == {
        "cublas": {8: 1, 16: 1},
        "best single: steady": {8: 0.5, 16: 0.5},
        "lucky": {8: 0.25, 16: 0.4},
        "partial": {8: 2},
        "best at each size": {8: 2, 16: 0.4},
    }


def test_what_cannot_be_compared_gets_plots_of_its_own(tmp_path):
    runs = [
        run("a", 1, case={"m": m, "n": 2 * m, "causal": causal}, device=device)
        for m in (1, 2, 3)
        for causal, device in [(True, "one"), (False, "one"), (False, "another")]
    ]
    assert [len(sweep.runs) for sweep in kl.Result(runs)._sweeps()] == [3, 3, 3]
    assert len(set(kl.Result(runs).report(tmp_path))) == 2 + 6


def test_names_stay_text_and_inside_the_folder(tmp_path):
    name = "_$x^$ <script>"
    *_, svg, png = kl.Result([run(name, 1, "../../up", case={})]).report(tmp_path / "out")
    assert svg.parent == png.parent == tmp_path / "out"
    assert name in "".join(ET.parse(svg).getroot().itertext())
    assert png.read_bytes().startswith(b"\x89PNG")


def test_sporkbenchs_data_file_is_plotted(cli, tmp_path):
    done = cli("report", SAMPLE, "--out", tmp_path)
    assert [Path(line).name for line in done.stdout.split()] == ["strip.svg", "strip.png"]
    assert rates(data_file.decode(read_json(SAMPLE, 2**20), "")[0]) == {
        "cublas_gemm": {256: 10, 512: 20},
        "best single: whole": {256: 8, 512: 16},
        "parts/K_split=2": {512: 18},
        "best at each size": {256: 8, 512: 18},
    }


def test_luck_gives_no_advantage_in_a_file_that_was_not_measured_again(tmp_path):
    chance = random.Random(0)

    def kernel(number):
        samples = [chance.gauss(1e12, 1e11) for _ in range(20)]
        fixed = {"K_split": 1, "is_builtin": False, "flops_iqr": 1e12}
        return {"proc": f"p{number}", "flops_samples": samples, **fixed}

    samples = [{"M": m, "K": 8, "kernels": [*map(kernel, range(40))]} for m in range(1, 41)]
    plot = {"name": "n", "title": "t", "x_axis": "M", "samples": samples}
    (tmp_path / "data.json").write_text(json.dumps([plot]))
    best = rates(data_file.decode(read_json(tmp_path / "data.json", 2**20), "")[0])[
        "best at each size"
    ].values()
    assert sum(best) / len(best) == pytest.approx(1, abs=0.02)  # The highest of 40 reads 1.05.


def test_a_result_is_exported_under_sporkbenchs_names(cli, tmp_path):
    case = {"L": 1, "M": 512, "K": 512, "N": 512}
    times = {"p/K_split=4": 2, "q": None, "cublas": 1}
    runs = [run(impl, time, "gemm_f32_f32_rcc", case=case) for impl, time in times.items()]
    kl.Result(runs, {"sm": "90"}).save(tmp_path / "r.json")
    cli("export", "sporkbench", tmp_path / "r.json", "--out", tmp_path / "data.json")
    [plot] = json.loads((tmp_path / "data.json").read_text())
    assert (plot["name"], plot["x_axis"]) == ("L1_square_sm_90a_f32_f32", "M")
    keys = ["proc", "K_split", "supports_split_k", "is_builtin", "flops_samples", "flops_iqr"]
    assert [[kernel[key] for key in keys] for kernel in plot["samples"][0].pop("kernels")] == [
        ["p", 4, True, False, [5e11] * 4, 5e11],
        ["q", 1, False, False, [], 0],
        ["cublas_gemm", 1, False, True, [1e12] * 4, 1e12],
    ]
    assert plot["samples"] == [case]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"x_axis": "M"', '"x_axis": "Q"', "x_axis"),
        ('"M": 256', '"M": -1', "samples[0].M"),
        ("]}]}]", "", "data.json:"),
        ("e12", "e-12", "Nothing in it was timed"),
    ],
)
def test_a_bad_data_file_is_refused(cli, write, old, new, said):
    write("data.json", SAMPLE.read_text().replace(old, new))
    done = cli("report", "data.json", "--out", "plots")
    assert (done.returncode, said in done.stderr) == (2, True)
