import runpy
import types
from pathlib import Path

import pytest

import kernellab as kl

SERVERS = types.SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("servers.py"))))


@pytest.fixture(scope="session")
def servers():
    return SERVERS


class Job:
    """A right kernel, a wrong one and one that kills its worker, in files that need one another.

    The right one leaves a note of each size and fork server, and stalls once where it is told to.
    A check also calls it on the first row and the first half, so no case is half of another.
    """

    def __init__(self, write, tmp_path):
        self.notes = tmp_path / "notes"
        self.notes.mkdir()
        write("lib/arithmetic.py", "def plus(a, b): return a + b")
        write("my kernels/scale.txt", "1")
        write("my kernels/unrelated.py", "")
        write(
            "my kernels/k $(touch x).py",
            f"""
            import os, pathlib, sys, time

            HERE, NOTES = pathlib.Path(__file__).parent, pathlib.Path({str(self.notes)!r})
            sys.path.append(str(HERE / "../lib"))
            import arithmetic

            def right(a, b):
                assert len(os.listdir(HERE)) == 2 or HERE.parent == NOTES.parent
                (NOTES / f"{{len(a)}} {{os.getppid()}}").touch()
                if (stall := NOTES / f"stall {{len(a)}}").exists():
                    stall.unlink()
                    (NOTES / "stalled").write_text(str(os.getpid()))
                    while not (NOTES / "go on").exists():
                        time.sleep(0.05)
                return arithmetic.plus(a, b) * int((HERE / "scale.txt").read_text())

            def wrong(a, b):
                return a - b if len(a) == 12 else 1 / 0

            def fatal(a, b):
                return os.abort() if len(a) == 11 else a + b
            """,
        )
        file = "my kernels/k $(touch x).py"
        self.impls = [f"{file}:right", f"{tmp_path / file}:wrong", f"{file}:fatal"]
        self.words = ["bench", "add", *self.impls, "--case", "n=11:14", "--rounds", "2"]

    def stall_at(self, size):
        (self.notes / f"stall {size}").touch()

    def stalled(self):
        """Waits for it, and gives the worker's process id."""
        note = self.notes / "stalled"
        SERVERS.wait_until(lambda: note.exists() and note.read_text())
        return int(note.read_text())

    def agents_of(self, size):
        return len(list(self.notes.glob(f"{size} *")))

    def assert_same_as_here(self, result):
        def told(run):
            return run.case, run.impl, run.verdict, run.reason, bool(run.time_us), run.device

        here = kl.bench("add", self.impls, cases="n=11:14", rounds=2, device="cpu")
        assert {run.verdict for run in here.runs} == {"right", "wrong", "crashed"}
        assert list(map(told, result.runs)) == list(map(told, here.runs))


@pytest.fixture
def job(write, tmp_path):
    return Job(write, tmp_path)
