"""The page's diffs, of code from the real compiler. With no GPU, the times are made up."""

import pytest

import kernellab as kl
from kernellab._session.session import Session

pytestmark = pytest.mark.usefixtures("shared_builds")

KERNELS = """
import torch, triton, triton.language as tl
import kernellab as kl

double = kl.Problem(lambda x: 2 * x, "x:f32[n] -> f32[n]")

@triton.jit
def kernel(x, out, n, ROOT: tl.constexpr):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    value = tl.load(x + at, at < n)
    if ROOT:
        value = tl.sqrt(value * value + 1)  # <b>needless</b>
    tl.store(out + at, 2 * value, at < n)

def slow(x, out):
    kernel[(triton.cdiv(len(x), 128),)](x, out, len(x), True)

def fast(x, out):
    kernel[(triton.cdiv(len(x), 128),)](x, out, len(x), False)
"""
SUBJECT = ("k.py:double", "k.py:slow", "k.py:fast")


@pytest.fixture
def result(write, timed):
    write("k.py", KERNELS)
    speeds = {"k.py:slow": 1, "k.py:fast": 2}
    fields = {"problem": "double", "dtype": "f32"}
    runs = [timed(impl, by, n, **fields) for n in (256, 512) for impl, by in speeds.items()]
    return kl.Result(runs, {"sm": "80", "triton": "0.1"})


def test_html_compiles_the_last_case_and_shows_source_lines(visit, result, monkeypatch, tmp_path):
    run = Session.run
    monkeypatch.setattr(
        Session, "run", lambda self, *a: result if a[0] == "bench" else run(self, *a)
    )
    kl.bench(*SUBJECT, cases="n=256,512", rounds=4, html="p.html")
    page = visit(tmp_path / "p.html")
    assert page.inner_text("#code h3") == "k.py:fast and k.py:slow: the code differs"
    assert "n=512 f32 on sm_80" in page.inner_text("#code summary")
    assert "ran with 0.1" in page.inner_text("#code")
    assert "<b>needless</b>" in "".join(page.locator(".added").all_inner_texts())


def test_report_takes_the_code_from_a_folder_and_says_how_it_differs(visit, result, cli, tmp_path):
    built = kl.compile(*SUBJECT, cases="n=256", target="sm_90", out="built", html="built.html")
    assert "needless" in visit(tmp_path / "built.html").inner_text("#code")
    assert "registers" in built._repr_html_()

    result.save("r.json")
    assert cli("report", "r.json", "--out", "out", "--code", "built").returncode == 0
    text = visit(tmp_path / "out/report.html").inner_text("#code")
    for said in ("k.py:fast and k.py:slow", "k.py:12", "GPU that ran was sm_80", "ran with 0.1"):
        assert said in text
    assert "needless" not in text

    with pytest.raises(kl.UsageError, match="built has no code for this result"):
        kl.Result([]).report("out", code="built")


@pytest.mark.gpu
def test_a_bench_on_the_gpu_has_every_figure(tmp_path):
    kl.bench("gemm", "triton", "cublas", cases="m=n=k=512,1024", html=tmp_path / "p.html")
    page = (tmp_path / "p.html").read_text()
    assert all(f'id="{name}"' in page for name in ("throughput", "roofline", "samples", "code"))
