"""The page, in a real browser. `visit` fails on any console message or request."""

import csv
import json
import random
import re

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

import kernellab as kl
from kernellab._model.run import ErrorMap, Limit

PHONE = {"viewport": {"width": 360, "height": 740}}
NAMES = [
    "1. </title></style></svg><script>alert(1)</script> {{7*7}}",
    '- "><img src=missing.png onerror=alert(1)>',
    "=1+1 a|b `c` *d* [e](f) &amp;",
]


@pytest.fixture
def result(timed):
    speeds = {"base": 1, "quick": 2, "slow_" * 30: 0.5}
    runs = [timed(impl, by, n) for n in (64, 128, 256) for impl, by in speeds.items()]
    where = ErrorMap("out", [4096, 4096], (128, 128), ["0" * 32] * 31 + ["9" * 32])
    wrong = {"verdict": "wrong", "reason": "It is off.", "error_map": where, "device": "card"}
    return kl.Result([*runs, kl.Run(problem="p", case={"n": 64}, impl="bad", **wrong)])


def test_the_answer_comes_first_and_then_each_figure(visit, result):
    page = visit(result, java_script_enabled=False)
    assert page.inner_text("h1") == "quick wins: 2.000× as fast as base"
    assert "bad is wrong" in page.inner_text(".alerts")
    headings = ["Throughput", "Speed-ups", "Roofline", "Samples", "What is wrong", "Runs"]
    assert page.locator("h2").all_inner_texts() == headings
    for link in page.locator("a").all():
        assert page.locator(link.get_attribute("href")).count() == 1


def middle(locator):
    box = locator.bounding_box()
    return box["y"] + box["height"] / 2


@pytest.mark.parametrize(
    ("section", "tick"), [("#throughput", "200"), ("#speedups", "2×"), ("#roofline", "200")]
)
def test_a_point_is_drawn_where_its_axis_says(visit, result, section, tick):
    plot = visit(result).locator(f"{section} .plot")
    label = plot.locator("text[text-anchor=end]").get_by_text(tick, exact=True)
    point = plot.locator("use", has_text="quick").first
    assert middle(point) == pytest.approx(middle(label), abs=2)


def test_it_fits_a_phone_with_text_that_can_be_read(visit, result):
    page = visit(result, **PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator(".plot text").first.bounding_box()["height"] >= 12


def luminance(colour):
    channels = [int(part) / 255 for part in re.findall(r"\d+", colour)[:3]]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_lines_differ_in_shape_and_stand_out_from_the_ground(visit, timed, scheme):
    runs = [timed(impl, n=n) for impl in ("base", *"abcdef") for n in (64, 128)]
    page = visit(kl.Result(runs), color_scheme=scheme)
    keys = page.locator("#throughput .legend use")
    assert len(set(keys.evaluate_all("all => all.map(e => e.href.baseVal)"))) == 7
    ground = page.locator(".card").first.evaluate("e => getComputedStyle(e).backgroundColor")
    assert (luminance(ground) < 0.1) == (scheme == "dark")
    for locator, least in [(keys, 3), (page.locator("h1, .lede, .remark, a"), 4.5)]:
        for colour in locator.evaluate_all("all => all.map(e => getComputedStyle(e).color)"):
            dark, light = sorted([luminance(colour), luminance(ground)])
            assert (light + 0.05) / (dark + 0.05) >= least


@pytest.mark.parametrize("name", NAMES, ids=range(len(NAMES)))
def test_users_text_stays_text(visit, timed, tmp_path, name):
    words = {"problem": name, "device": name, "config": {name: name}, "warnings": [name]}
    runs = [timed(name, 2, case={name: n}, **words) for n in (1, 2)]
    fault = {"reason": name, "again": name, "error_map": ErrorMap(name, [2], (1, 1), ["09"])}
    runs += [kl.Run(impl=f"{name}!", case={}, verdict="wrong", **fault, **words)]
    result = kl.Result(runs, {name: name})
    page = visit(result)
    assert page.locator("script, img").count() == 0
    for place in ("h1", ".legend", ".reason", ".again", ".map", "#runs", "footer"):
        assert name in page.locator(place).first.inner_text()
    assert name in page.title()

    result.save(tmp_path / "r.md")
    html = MarkdownIt().enable("table").render((tmp_path / "r.md").read_text())
    (tmp_path / "md.html").write_text(f"<meta charset=utf-8>{html}")
    page = visit(tmp_path / "md.html")
    assert page.locator("script, img, a, code, li li").count() == 0
    assert page.locator("td").all_inner_texts().count(name) == 2
    assert page.inner_text("li").startswith(name)

    result.save(tmp_path / "r.csv")
    rows = list(csv.DictReader((tmp_path / "r.csv").read_text().splitlines()))
    assert rows[0]["impl"] == ("'" if name[0] in "=-" else "") + name


def test_a_notebook_shows_the_table_and_the_plot(visit, timed, tmp_path):
    result = kl.Result([timed(NAMES[0], 2, problem=NAMES[1]), timed("base", problem=NAMES[1])])
    (tmp_path / "cell.html").write_text(f"<meta charset=utf-8>{result._repr_html_()}")
    page = visit(tmp_path / "cell.html")
    assert page.inner_text("pre") == str(result)
    assert page.locator("img").evaluate("e => e.naturalWidth") > 500


def test_a_check_maps_where_the_output_is_wrong(visit, cli, write, tmp_path):
    write(
        "mine.py",
        """
        def ragged(a, b):
            out = a @ b
            out[96:, :32] = 0
            return out
        """,
    )
    case = ("--case", "m=128 n=64 k=16", "--dtype", "f32", "--device", "cpu")
    done = cli("check", "gemm", "mine.py:ragged", *case, "--html", "p.html", "--json", "r.json")
    assert done.returncode == 1
    page = visit(tmp_path / "p.html")
    assert page.inner_text("h1") == "mine.py:ragged fails"
    box = page.locator(".map path").evaluate(
        "e => (b => [b.x, b.y, b.width, b.height])(e.getBBox())"
    )
    assert box == [0, 75, 50, 25]
    written = cli("report", "r.json", "--out", "out").stdout.split()
    assert written == ["out/report.html", "out/report.md"]
    assert (tmp_path / "out/report.html").read_bytes() == (tmp_path / "p.html").read_bytes()


def test_each_property_is_shown_with_its_reason(visit, timed):
    held = {"nan": "fails", "strides": "fails", "accuracy": "holds"}
    why = {"nan": "It drops a NaN.", "strides": "It ignores <strides>."}
    runs = [timed("fine", properties={"nan": "holds"}), timed("a", properties={"nan": "holds"})]
    runs += [timed("a", n=128, properties=held, property_reasons=why, required=["nan"])]
    page = visit(kl.Result(runs), **PHONE)
    assert page.locator("#properties h3").all_inner_texts() == ["a", "fine"]
    assert page.locator(".holdings li").all_inner_texts()[:4] == [
        *("nan required, fails", "strides fails", "accuracy holds", "deterministic untested")
    ]
    assert "strides at n=128\nIt ignores <strides>." in page.inner_text("#properties")
    assert page.inner_text(".alerts li:not(.mild)") == "a lacks what is required: nan. See why"
    assert page.inner_text(".alerts .mild") == "a is right, but: strides. See why"
    assert page.locator(".alerts a[href='#properties']").count() == 2
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_whisker_that_runs_off_its_scale_has_no_end(visit, timed):
    def ends(within):
        page = visit(kl.Result([timed("a", 0.9, within=within), timed("base")]))
        return page.locator("header .row", has_text="0.900×").locator("line[y1='7']").count()

    assert (ends(0.4), ends(9)) == (2, 1)


def test_the_weighted_totals_are_in_the_page(visit, timed):
    page = visit(kl.Result([timed("a", 2, count=10), timed("base", count=10)]))
    assert page.locator("#totals td").all_inner_texts()[1:5] == ["10", "a", "320.0 µs", "320.0 µs"]


def test_a_swap_answers_for_each_mode_and_loads_as_it_printed(visit, timed, tmp_path):
    site = {"at": "model.py:9", "x": "f16[8]"}
    runs = [kl.Run(problem="Norm.forward", case=site, impl="mine", verdict="right", count=4)]
    for mode, by in (("eager", 0.8), ("graph", 1.25)):
        step = {"case": {"mode": mode}, "cache": "whole steps", "timer": "wall"}
        runs += [timed("base", **step), timed("swapped", by, **step)]
    page = visit(result := kl.Result(runs))
    assert page.inner_text("h1") == "With mine, the step is 0.800× as fast"
    assert "In a CUDA graph: 1.250× [1.249, 1.251] faster." in page.inner_text(".grounds")
    assert "1.000×" not in page.inner_text("header")
    result.save(tmp_path / "swap.json")
    assert str(kl.load(tmp_path / "swap.json")).startswith("mine for Norm.forward\n")


def test_report_gives_a_traces_page_with_every_figure_on_a_phone(visit, cli, write, tmp_path):
    write("model.py", "import torch\nx = torch.ones(64, 64)\nstep = lambda: (x @ x).relu()")
    cli("trace", "model.py:step", "--rounds", 2, "--json", "t.json", "--html", "t.html")
    assert cli("report", "t.json", "--out", "out").stdout.split() == ["out/report.html"]
    assert (tmp_path / "out/report.html").read_bytes() == (tmp_path / "t.html").read_bytes()
    box = visit(tmp_path / "t.html", **PHONE).get_by_role("cell").nth(6).bounding_box()
    assert 300 < box["x"] + box["width"] <= 360

    stored = json.loads((tmp_path / "t.json").read_text())
    write("t.json", json.dumps(stored | {"operations": []}))
    refused = cli("report", "t.json", "--out", "out")
    assert (refused.returncode, "is not a whole trace" in refused.stderr) == (2, True)


def test_a_large_result_says_what_is_left_out_and_keeps_its_failure(visit, timed, tmp_path):
    runs = [timed(f"k{k}", 1 + k / 10, n) for n in range(1, 501) for k in range(20)]
    runs[-1] = kl.Run(problem="p", case={}, impl="last", verdict="crashed", device="card")
    page = visit(result := kl.Result(runs), **PHONE)
    assert page.locator("*").count() < 10_000
    for said in ("6 of 20 implementations", "48 of 500 sizes", "9,500 more runs"):
        assert said in page.inner_text("main")
    assert page.locator("#runs td.crashed").count() == 1
    result.save(tmp_path / "r.md")
    assert "| last | crashed |" in (text := (tmp_path / "r.md").read_text())
    assert "9,900 more runs" in text


def test_any_result_gives_a_page_with_every_mark_in_its_frame(timed, tmp_path):
    chance = random.Random(0)
    oddities = {
        "problem": ["q", "r", "s", ""],
        "case": [{}, {"n": 0}, {"n": -5}, {"n": 2**40}, {"n": 1, "causal": True}, {"n": "x"}],
        "flops": [None, 0, 1, 1e18],
        "bytes": [None, 0, 1],
        "limit": [None, Limit("memory", 0, 1, None)],
        "samples_us": [[], [0], [1, 1e6] * 500],
        "baseline": [None, "a"],
        "speedup": [None],
        "timer": ["wall"],
        "dtype": ["f16"],
    }
    for _ in range(80):
        runs = []
        for _ in range(chance.randrange(12)):
            impl, speedup = chance.choice(["base", *"abc"]), 10 ** chance.uniform(-4, 4)
            run = timed(impl, speedup, chance.choice([1, 2, 64]), chance.choice([0, 0.1, 50]))
            odd = chance.sample(sorted(oddities), chance.randrange(3))
            runs.append(replace(run, **{name: chance.choice(oddities[name]) for name in odd}))
        kl.Result(runs).save(tmp_path / "p.html")
        places = re.findall(r' (?:[xy][12]?|width)="([^"]*)%"', (tmp_path / "p.html").read_text())
        assert all(0 <= float(place) <= 100 for place in places)
