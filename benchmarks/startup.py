"""What the lab costs beside its work: from a saved edit to a time, and each start.

python benchmarks/startup.py             # all but the last
python benchmarks/startup.py --edit      # only the loop of editing and timing: about 30 s
python benchmarks/startup.py --soak 500  # the fork server's memory over so many commands

It has its own fork servers and caches, and leaves none behind.
"""

import argparse
import compileall
import contextlib
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import kernellab as kl
from kernellab._toolchains.programs import has_cuda_driver
from kernellab._workers.server_processes import running_servers, stop_servers

HAS_GPU = has_cuda_driver()
SIZE = 1 << 20 if HAS_GPU else 1 << 12
CHECK = ["-m", "kernellab", "check", "add", "torch", "--case", "n=1024"]
BENCH = ["-m", "kernellab", "bench", "add", "mine.py:add", "--case", f"n={SIZE}"]

# Triton compiles it again whenever its text changes. It notes when it loads and first returns.
KERNEL = """
import time
import torch, triton, triton.language as tl

def note():
    with open("moments", "a") as file:
        print(time.time(), file=file)

@triton.jit
def kernel(a, b, c, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside_{edit} = i < n
    tl.store(c + i, tl.load(a + i, inside_{edit}) + tl.load(b + i, inside_{edit}), inside_{edit})

once = iter([note])
note()

def add(a, b):
    c = torch.empty_like(a)
    kernel[(triton.cdiv(a.numel(), 1024),)](a, b, c, a.numel(), BLOCK=1024)
    for first in once:
        first()
    return c
"""
SCRIPT = f"""
import os
if not {HAS_GPU}:
    os.environ["TRITON_INTERPRET"] = "1"
import torch, triton.testing
from mine import add

a, b = (torch.randn({SIZE}, device="{"cuda" if HAS_GPU else "cpu"}") for _ in range(2))
torch.testing.assert_close(add(a, b), a + b)
if {HAS_GPU}:
    print(triton.testing.do_bench(lambda: add(a, b)), triton.testing.do_bench(lambda: a + b))
"""
_edits = itertools.count()


@contextlib.contextmanager
def scratch_folder():
    """The package is compiled to bytecode, as pip leaves it."""
    package = Path(kl.__file__).resolve().parent
    compileall.compile_dir(package, quiet=2)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.pop("KERNELLAB_SERVER", None)
    if listed := os.environ.get("PYTHONPATH"):
        folders = map(os.path.abspath, filter(None, listed.split(os.pathsep)))
        os.environ["PYTHONPATH"] = os.pathsep.join(folders)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in ("XDG_RUNTIME_DIR", "KERNELLAB_CACHE", "TRITON_CACHE_DIR"):
            os.environ[name] = tempfile.mkdtemp(dir=folder)
        try:
            yield
        finally:
            stop_servers()
            os.chdir("/")


def timed(*arguments):
    """The seconds that it took, and what it printed."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(arguments)} gave {done.returncode}:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - start, done.stdout + done.stderr


def seconds(*arguments):
    return statistics.median(timed(*arguments)[0] for _ in range(3))


def after_an_edit(label, *arguments):
    Path("mine.py").write_text(KERNEL.format(edit=next(_edits)))
    shutil.rmtree("__pycache__", ignore_errors=True)
    Path("moments").write_text("")
    start = time.time()
    wall_s, printed = timed(*arguments)
    moments = [f"{float(line) - start:.2f}" for line in Path("moments").read_text().split()]
    print(f"  {label:18}{wall_s:6.2f} s; loaded, first call returned: {', '.join(moments)}")
    return wall_s, printed


def edit_loop():
    Path("script.py").write_text(SCRIPT)
    after_an_edit("script, to warm up", "script.py")
    first_s = after_an_edit("first bench", *BENCH)[0]
    later = [after_an_edit("later bench", *BENCH) for _ in range(4)]
    later_s = statistics.median(wall_s for wall_s, _ in later)
    script_s = after_an_edit("script", "script.py")[0]
    print(later[-1][1].rstrip())
    print(f"A first bench: {first_s:.2f} s, {first_s / script_s:.2f} of the script")
    print(f"A later bench: {later_s:.2f} s, {later_s / script_s:.2f} of the script")
    if not HAS_GPU:
        print("There is no GPU, so both interpreted the kernel and neither timed it.")
    elif shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader"]
        held = subprocess.run(query, capture_output=True, text=True).stdout.strip()
        print(f"With {len(running_servers())} fork server, the GPU's processes: {held or 'none'}")


def soak(count):
    timed(*CHECK)
    [server] = [psutil.Process(server.pid) for server in running_servers()]
    for done in range(1, count + 1):
        timed(*CHECK)
        if done == 1 or done % max(1, count // 5) == 0:
            time.sleep(1)  # A command does not wait for its last worker to be reaped.
            print(
                f"after {done:4} commands: {server.memory_info().rss >> 10:,} KiB, "
                f"{server.num_fds()} descriptors, {len(server.children(recursive=True))} workers, "
                f"{len(running_servers())} server"
            )


def seconds_after_a_crash():
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "calls"

        def crashes(a, b):
            with log.open("a") as file:
                print(time.monotonic(), file=file)
            os.abort()

        result = kl.check("add", [crashes] * 6, cases={"n": 1024})
        calls = [float(line) for line in log.read_text().split()]
    gaps = (after - before for before, after in itertools.pairwise(calls))
    return result.runs[0].device, statistics.median(gaps)


def starts():
    torch_s, help_s = seconds("-c", "import torch"), seconds("-m", "kernellab", "--help")
    print(f"--help: {help_s:.3f} s, {help_s / torch_s:.3f} of importing torch ({torch_s:.2f} s)")
    timed(*CHECK)
    check_s = seconds(*CHECK)
    print(f"A second check: {check_s:.2f} s, {check_s / torch_s:.2f} of importing torch")
    device, gap_s = seconds_after_a_crash()
    print(
        f"{device}: from a crash to the next kernel's first call: {gap_s:.2f} s, "
        f"{gap_s / torch_s:.2f} of importing torch"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--edit", action="store_true", help="only the loop of editing and timing")
    parser.add_argument("--soak", type=int, metavar="N", help="only run N commands in a row")
    given = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    with scratch_folder():
        if given.soak:
            return soak(given.soak)
        edit_loop()
        return None if given.edit else starts()


if __name__ == "__main__":
    main()
