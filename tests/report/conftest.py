import shutil

import pytest

import kernellab as kl
from kernellab._model.run import Limit
from kernellab._stats.ratios import read


@pytest.fixture(scope="session")
def timed():
    """A right run, so many times as fast as the baseline, to within a share."""

    def timed(impl, speedup=1.0, n=64, within=0.001, **fields):
        def around(value):
            return kl.Interval(value, value / (1 + within), value * (1 + within))

        usual = {"problem": "p", "case": {"n": n}, "device": "card", "baseline": "base"}
        usual |= {"timer": "cupti", "cache": "cold", "flops": 1e8 * n, "bytes": 10**6 * n}
        usual |= {"time_us": around(n / speedup), "samples_us": [n / speedup] * 4}
        usual |= {"speedup": around(speedup), "band": 0.01, "limit": Limit("compute", 1, 4e3, 200)}
        usual["reading"] = None if impl == "base" else read(around(speedup), 0.01)
        return kl.Run(impl=impl, verdict="right", **{**usual, **fields})

    return timed


@pytest.fixture(scope="module")
def browser(require):
    from playwright.sync_api import sync_playwright

    path = require(shutil.which("chromium"), "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=path, args=["--disable-gpu", "--disable-quic"]
        )


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a result's page or a file. It must ask for nothing else, and log nothing."""
    events, pages = [], []

    def visit(source, **options):
        if isinstance(source, kl.Result):
            source.save(source := tmp_path / "page.html")
        page, url = browser.new_page(**options), source.resolve().as_uri()
        pages.append(page)
        for kind in ("console", "pageerror", "dialog", "requestfailed"):
            page.on(kind, lambda event: events.append(event))
        page.on("request", lambda request: request.url == url or events.append(request))
        page.goto(url)
        return page

    yield visit
    for page in pages:
        page.close()
    assert not events
