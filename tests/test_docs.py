"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("shared_builds")

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*/*.md")]
# These need files or toolchains, and are run beside the tests of those.
ELSEWHERE = ["exo", "remote", "replay", "suites", "vulkan"]


def examples_of(page):
    """The plugin has tests of its own."""
    found = re.findall(r"```python\n(.*?)```", page.read_text(), re.S)
    return [example for example in found if "pytest" not in example]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples_of(page) and page.stem not in ELSEWHERE],
    ids=lambda page: page.name,
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for example in examples_of(page):
        exec(example, {"__name__": "__main__"})


def test_the_tutorial_finds_the_bug_and_the_narrow_loads(cli, python, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples/tutorial", tmp_path / "tutorial"))
    text = (ROOT / "docs/tutorial.md").read_text()
    commands = [shlex.split(line) for line in re.findall(r"^kernellab (.*)", text, re.M)]
    wrong, right, diff = (cli(*words) for words in commands if words[0] in ("check", "diff"))
    assert (wrong.returncode, right.returncode, diff.returncode) == (1, 0, 0)
    assert "19 of 403 elements are off" in wrong.stdout
    assert "loads are 2 bytes wide" in diff.stdout
    assert "2 passed" in python("-m", "pytest", "-k", "code").stdout


def test_the_tutorial_goes_from_a_trace_to_a_swap(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples/tutorial", tmp_path / "tutorial"))
    text = (ROOT / "docs/tutorial.md").read_text().partition("## From a model")[2]
    commands = [shlex.split(line) for line in re.findall(r"^kernellab (.*)", text, re.M)]
    trace, bench, right, wrong = (cli(*words, "--rounds", 2) for words in commands)
    assert [done.returncode for done in (trace, bench, right, wrong)] == [0, 0, 0, 1]
    assert re.search(r"^RMSNorm.forward +4 ", trace.stdout, re.M)
    assert re.search(r"^rms_norm \w+ +4 +norms.py:fused", bench.stdout, re.M)
    assert "swapped" in right.stdout
    assert "Look at its epsilon" in wrong.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []


def test_the_pages_that_the_source_names_exist():
    files = [*ROOT.glob("src/**/*.py"), *ROOT.glob("tests/**/*.py"), *ROOT.glob("examples/*/*.py")]
    named = {page for file in files for page in re.findall(r"docs/[\w-]+\.md", file.read_text())}
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_no_benchmark_hides_a_library_by_its_name():
    """Python looks in a script's own folder first."""
    sources = "".join(path.read_text() for path in ROOT.glob("src/**/*.py"))
    imported = set(re.findall(r"^\s*(?:import|from) (\w+)", sources, re.M))
    assert "vulkan" in imported
    assert not imported & {path.stem for path in ROOT.glob("benchmarks/*.py")}
