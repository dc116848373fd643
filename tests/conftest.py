import gc
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import time

# Tests run side by side, and threads that spin for a core would slow them all severalfold.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
import torch

# A shell's background jobs ignore Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)

HAS_GPU = torch.cuda.is_available()


def pytest_collection_modifyitems(items):
    for item in items:
        if not HAS_GPU and item.get_closest_marker("gpu"):
            item.add_marker(pytest.mark.skip(reason="needs a CUDA GPU"))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="session", autouse=True)
def fork_servers():
    """The tests, and the commands that they start, share servers that are nobody else's."""
    from kernellab._workers.forkserver import close_fork_servers
    from kernellab._workers.server_processes import stop_servers

    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_RUNTIME_DIR", folder)
        yield
        close_fork_servers()
        assert stop_servers()[1] == 0, "A test has left a command running."


@pytest.fixture(autouse=True)
def frozen_heap():
    """A job in this process collects garbage, and need not search all that pytest has imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELLAB_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def shared_builds(tmp_path, tmp_path_factory):
    """For tests that compile the same kernels, and do not ask whether a compiler ran."""
    run = tmp_path_factory.getbasetemp()
    builds = (run.parent if "PYTEST_XDIST_WORKER" in os.environ else run) / "builds"
    builds.mkdir(exist_ok=True)
    (tmp_path / "cache").mkdir(exist_ok=True)
    (tmp_path / "cache/builds").symlink_to(builds)


@pytest.fixture(scope="session")
def require():
    """`require(found, "nvcc")` skips without a toolchain, and in CI fails."""

    def require(found, what):
        if not found and os.environ.get("KERNELLAB_REQUIRE_TOOLCHAINS"):
            pytest.fail(f"{what} is missing")
        if not found:
            pytest.skip(f"needs {what}")
        return found

    return require


@pytest.fixture(scope="session")
def require_triton():
    """`require_triton((3, 5), "compiling for AMD")` skips on an earlier Triton."""

    def require_triton(release, feature):
        import triton

        if tuple(map(int, triton.__version__.split(".")[:2])) < release:
            pytest.skip("{} needs Triton {}.{} or later".format(feature, *release))

    return require_triton


@pytest.fixture(scope="session")
def spend():
    """`spend(seconds)` in a kernel moves its worker's timer on. A sleep would show the load too."""

    def spend(seconds):
        ahead_ns = getattr(time.perf_counter_ns, "ahead_ns", 0) + int(seconds * 1e9)
        time.perf_counter_ns = lambda: time.monotonic_ns() + ahead_ns
        time.perf_counter_ns.ahead_ns = ahead_ns

    return spend


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file into a fresh current folder."""
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    return write


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process."""
    from kernellab._cli.main import main

    def cli(*arguments):
        status = main([str(argument) for argument in arguments])
        return subprocess.CompletedProcess(arguments, status, *capsys.readouterr())

    return cli


@pytest.fixture
def python():
    """Runs Python in a process of its own."""

    def python(*arguments, **options):
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, **options)

    return python


@pytest.fixture
def cli_after(write, python, tmp_path):
    """Runs the command line in new processes, each of which first runs `prelude`: workers too."""

    def cli_after(prelude, *arguments):
        write("prelude/sitecustomize.py", prelude)
        paths = [str(tmp_path / "prelude"), *filter(None, sys.path)]
        variables = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "COLUMNS": "1000"}
        variables["KERNELLAB_SERVER"] = "0"  # No later command could use its server.
        return python("-m", "kernellab", *arguments, env=variables)

    return cli_after
