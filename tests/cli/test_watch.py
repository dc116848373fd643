"""--watch, driven through its JSON lines; and which changes it takes notice of."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from kernellab._files import read_log
from kernellab._files.copied_snapshots import CopiedSnapshots
from kernellab._files.dependency_scan import stamp
from kernellab._model.errors import UsageError
from kernellab._session.watched_files import WatchedFiles

KERNEL = """
    import os, pathlib

    def add(a, b):
        from helper import op
        if os.path.exists("pause") and os.path.exists(saved := "saved in mid-run"):
            os.system(f"mv '{saved}' helper.py")
        return op(a, b) * int(open("".join(["sc", "ale"])).read())
    """


def save(name, text):
    """As vim does."""
    Path(f"{name}~").write_text(text)
    os.replace(f"{name}~", name)


def test_a_session_of_edits(write, cli, capsys, monkeypatch):
    """Each edit is made where the watch would wait for one."""
    write("k.py", KERNEL)
    write("helper.py", "def op(a, b): return a + b")
    write("scale", "1")

    def during_the_next_run():
        write("saved in mid-run", "def op(a, b): return b + a")
        write("pause", "")
        save("scale", "1")

    edits = iter(
        [
            lambda: save("helper.py", "def op(a, b): return a - b"),
            lambda: save("k.py", "def add(:"),
            lambda: os.remove("k.py"),
            lambda: (write("k.py", KERNEL), save("scale", "2")),
            during_the_next_run,
            lambda: signal.raise_signal(signal.SIGINT),
        ]
    )
    wait = WatchedFiles.wait

    def edit_and_wait(files, changed):
        if not changed:
            next(edits)()
            assert any(stamp(path) != was for path, was in files.stamps.items())
        return wait(files, changed)

    monkeypatch.setattr(WatchedFiles, "wait", edit_and_wait)
    words = ["bench", "add", "k.py:add", "--case", "n=4", "--rounds", 2, "--device", "cpu"]
    done = cli(*words, "--watch", "--json", "-")
    answers = list(map(json.loads, done.stdout.splitlines()))

    def told(answer):
        if "error" in answer:
            return answer["error"]["cause"]
        return " ".join(run["verdict"] for run in answer["runs"] if run["impl"] != "torch")

    assert list(map(told, answers)) == [
        *("right", "wrong right", "syntax", "not-found"),
        *("wrong right", "wrong right", "right right"),
    ]
    new, vendor, old = answers[-1]["runs"]
    assert (new["baseline"], old["impl"]) == ("k.py:add@last-right",) * 2
    assert (len(new["baseline_samples_us"]), bool(vendor["time_us"])) == (2, True)
    assert done.returncode == 130
    assert "k.py, scale changed." in done.stderr


def test_two_versions_of_an_operator_cannot_run_together_so_the_new_runs_alone(
    write, cli, monkeypatch
):
    text = """
        import torch

        library = torch.library.Library("mine", "FRAGMENT")
        library.define("add(Tensor a, Tensor b) -> Tensor")
        def add(a, b): return a + b
        """
    waits = iter([lambda: [write("k.py", text)], lambda: signal.raise_signal(signal.SIGINT)])
    monkeypatch.setattr(WatchedFiles, "wait", lambda files, changed: next(waits)())
    write("k.py", text)
    done = cli(
        "bench", "add", "k.py:add", "--case", "n=4", "--rounds", 2, "--device", "cpu", "--watch"
    )
    assert "cannot run beside this one" in done.stderr
    assert done.stdout.count("k.py:add ") == 2


@pytest.mark.parametrize(
    "flags", [["--resume", "--json", "r.json"], ["--rounds", "1"], ["trtion", "--device", "cpu"]]
)
def test_an_error_that_no_edit_could_mend_ends_it(cli, write, flags):
    assert cli("bench", "add", "--watch", *flags).returncode == 2


@pytest.fixture
def run(write, tmp_path_factory):
    """Calls a function as the watch would a command on k.py. Gives the files saved meanwhile."""
    write("k.py", "import later\nSOURCE = 'k.cu'")
    log = tmp_path_factory.mktemp("log") / "reads"

    def run(work=lambda: None, failure=None):
        run.files.before_run()
        with read_log.logging(log) as accesses:
            work()
        return [path.name for path in run.files.after_run(accesses, failure)]

    run.files = WatchedFiles(["add", "k.py:add", "old.py:add@HEAD"])
    return run


def test_it_watches_headers_and_what_is_opened_but_not_what_the_run_writes(run, write):
    write("k.cu", '#include "op.cuh"')
    for name in ("op.cuh", "table", "unrelated.py", "old.py", ".triton/cached.json"):
        write(name, "")

    def work():
        Path("generated.py").write_text("")
        for name in ("table", "generated.py", ".triton/cached.json", "/proc/uptime"):
            Path(name).read_text()

    assert run(work) == []
    assert {path.name for path in run.files.stamps} == {"k.py", "k.cu", "op.cuh", "table"}


def test_a_file_that_a_compiler_rewrites_at_each_run_starts_no_endless_series(run, write):
    def work():
        subprocess.run("echo $$ > built.bin; echo same > built.cu", shell=True, check=True)
        Path("built.bin").read_text()
        Path("built.cu").read_text()

    assert [run(work) for _ in range(4)][-2:] == [[], []]


def test_a_save_that_the_run_saw_counts_even_if_it_was_undone(run):
    def work():
        subprocess.run("cp k.py kept; echo x > k.py", shell=True, check=True)
        Path("k.py").read_text()
        subprocess.run("mv kept k.py", shell=True, check=True)

    assert run(work) == ["k.py"]


def test_it_sees_a_module_appear_that_was_imported_before_it_was_written(run, write):
    run(failure=UsageError("Cannot import k.py."))
    later = write("later.py", "x = 1")
    assert run.files.wait([]) == [later]


def test_a_kept_version_is_dropped_with_the_native_library_that_it_shares(write, tmp_path):
    files = [write("k.py", "first"), write("_C.so", "first")]
    versions = CopiedSnapshots(write("home/.keep", "").parent)
    stamps = {path: stamp(path) for path in files}
    versions.keep(stamps)
    write("k.py", "second!")
    versions.keep(stamps)  # They are no longer those of the files.
    assert Path(versions.latest().folder, "k.py").read_text() == "first"
    write("_C.so", "second!")
    assert versions.latest() is None
