"""Real commands on a fork server that an earlier command started."""

import os
import subprocess
import sys

import psutil
import pytest

import kernellab as kl
from kernellab._workers import early

CALL = ["check", "add", "k.py:add", "--case", "n=4"]
TELLS = """
    import os, sys, tempfile
    import helper

    def add(a, b):
        umask = os.umask(0)
        os.umask(umask)
        print("server", os.getppid())
        print("has", os.getcwd(), os.getenv("A"), os.getenv("B"), umask, tempfile.gettempdir())
        print("first on its path", [p for p in sys.path if p.endswith("extra")])
        return a + helper.SIGN * b
    """


def test_a_later_command_has_the_same_server_and_all_else_of_its_own(write, python, tmp_path):
    def run(name, sign, umask, **variables):
        folder = write(f"{name}/k.py", TELLS).parent
        write(f"{name}/helper.py", f"SIGN = {sign}")
        start = f"import sys, runpy; sys.path.append('{name}-extra'); runpy.run_module('kernellab')"
        variables = {**os.environ, **variables, "TMPDIR": str(folder)}
        done = python("-c", start, *CALL, cwd=folder, umask=umask, env=variables)
        return done.returncode, *done.stderr.splitlines()[:3]

    one, two = tmp_path / "one", tmp_path / "two"
    status, server, *own = run("one", 1, 0o022, A="a")
    assert (status, own) == (0, [f"has {one} a None 18 {one}", "first on its path ['one-extra']"])
    second = f"has {two} None b 63 {two}", "first on its path ['two-extra']"
    assert run("two", 1, 0o077, B="b") == (0, server, *second)
    assert run("two", 2, 0o077, B="b") == (1, server, *second)


@pytest.mark.parametrize("stage", ["loading", "running"])
def test_a_server_that_dies_under_a_kernel_costs_no_verdict(stage, write, cli):
    write(
        "k.py",
        f"""
        import os, time

        def once():
            if not os.path.exists("killed"):
                open("killed", "w").close()
                os.kill(os.getppid(), 9)
                time.sleep(300)

        def add(a, b):
            once()
            return a + b

        {"once()" if stage == "loading" else ""}
        """,
    )
    done = cli(*CALL)
    assert (done.returncode, done.stderr, os.path.exists("killed")) == (0, "", True)


def test_the_early_worker_runs_the_command_unless_the_surroundings_have_changed(write, monkeypatch):
    def worker_that_ran(change):
        early.start_early_worker()
        early._waiting[0].join()
        started = early._waiting[0]._arrived[0].pid
        change()
        assert kl.check("add", "k.py:add", cases="n=4").ok
        with open("pid") as file:
            return int(file.read()) == started, psutil.pid_exists(started)

    write("k.py", "import os\nopen('pid', 'w').write(str(os.getpid()))\nadd = lambda a, b: a + b")
    assert worker_that_ran(lambda: None)[0]
    assert worker_that_ran(lambda: monkeypatch.setenv("A", "1")) == (False, False)


def test_a_command_itself_imports_neither_torch_nor_numpy(python):
    done = python("-X", "importtime", "-m", "kernellab", "check", "add", "torch", "--case", "n=4")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "rich" in imported) == (0, True)
    assert not imported & {"torch", "numpy", "rapidfuzz"}


@pytest.mark.gpu
def test_between_commands_the_server_has_no_context(write):
    write(
        "k.py",
        """
        import os
        print(os.getppid())
        def add(a, b): return a + b
        """,
    )
    command = [sys.executable, "-m", "kernellab", *CALL]
    server = int(subprocess.run(command, capture_output=True, check=True).stderr.split()[0])
    # A context maps the GPU's unified memory.
    assert [m.path for m in psutil.Process(server).memory_maps() if "nvidia-uvm" in m.path] == []
