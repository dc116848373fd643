"""CuTe DSL, TileLang and Helion with their real compilers.

Importing one takes seconds in each worker, so all that is asked of it is compiled in one call.
"""

import functools
import importlib.util
import linecache
import re
import shutil
from pathlib import Path

import pytest

import kernellab as kl
from kernellab._codegen.code import Code
from kernellab._frontends.triton.autotune import config_line
from kernellab._model.binary import Launch

EXAMPLES = Path(__file__).parents[2] / "examples/languages"
MODULES = {"cute": "cutlass", "tilelang": "tilelang", "helion": "helion"}
TARGETS = ("sm_90", "sm_100")

PROBLEM = """
import kernellab as kl
from kernellab.kernels.add import with_triton as adding
from kernellab.kernels.gemm import with_triton as multiplying

problem = kl.Problem(
    lambda a, b: (a @ b + b).view(-1),
    "a:T[m,m] b:T[m,m] -> T[m*m]",
    cases={"m": 128, "dtype": "f16"},
)

def triton(a, b):
    product = multiplying.matmul(a, b)
    return adding.add(product.view(-1), b.view(-1))
"""

START = """
import torch, kernellab as kl
from with_{language} import *
from with_{language} import _add, _matmul

def multiply_and_add(a, b): return _add(_matmul(a, b).view(-1), b.view(-1))
both = kl.Impl(multiply_and_add, expect=[kl.has("tensor_cores"), kl.has({own!r}, stage={stage!r})])

def once(fn): return kl.Impl(lambda a, b: fn(a.view(-1), b.view(-1)), requires="sm == 90")
"""
OWN_STAGES = {
    "cute": ("mlir", r"cute\.gemm"),
    "tilelang": ("tir", "threadIdx"),
    "helion": ("triton", r"tl\.dot"),
}

OTHERS = {
    "cute": """
@cute.kernel
def fill(a: cute.Tensor):
    a[0] = a[1]

@cute.kernel
def misspelt(a: cute.Tensor):
    a[0] = a.nowhere

@cute.jit
def launch(a, n: cutlass.Int32, shared: cutlass.Int32):
    assert a.element_type == cutlass.Float16, "only f16"
    if n > 0:
        fill(a).launch(grid=(2 * n, 1, 1), block=(32, 1, 1), cluster=(2, 1, 1), smem=shared)

@cute.jit
def launch_misspelt(a):
    misspelt(a).launch(grid=(1, 1, 1), block=(32, 1, 1))

@functools.cache
def compiled():
    return cute.compile(launch, from_dlpack(torch.empty(9, device="cuda").half()), 1, 0)

def sms(): return cutlass.utils.HardwareInfo().get_device_multiprocessor_count()

chosen = once(lambda a, b: compiled()(from_dlpack(a[:9]), sms(), 64))
skipped = once(lambda a, b: compiled()(from_dlpack(a[:9]), 0, 0))
too_large = once(lambda a, b: compiled()(from_dlpack(a[:9]), 1, 300_000))
refusing = once(lambda a, b: launch(a.float(), 1, 0))
broken = once(lambda a, b: launch_misspelt(a))
misused = once(lambda a, b: compiled_add(a.dtype)(a, b[:9], a))
elsewhere = once(lambda a, b: cute.compile(launch, a, 1, 0, options="--gpu-arch sm_100a"))
exporting = once(lambda a, b: compiled_add(a.dtype).export_to_c("add.o", "add"))
""",
    "tilelang": """
def copying(n, shared=1024, size=1024):
    @T.prim_func
    def copy(a: T.Tensor((n,), "float16"), out: T.Tensor((n,), "float16")):
        with T.Kernel(n // size, threads=128) as tile:
            held = T.alloc_shared((shared,), "float16")
            T.copy(a[tile * size : tile * size + size], held[:size])
            T.copy(held[:size], out[tile * size : tile * size + size])
    return copy

@tilelang.autotune(configs=[{"shared": 200_000, "size": 1024}, {"shared": 2048, "size": 2048}])
@tilelang.jit(out_idx=[1])
def tuned(n, shared=1024, size=1024): return copying(n, shared, size)

@T.prim_func
def calls_nothing(a: T.Tensor((16384,), "float16")):
    with T.Kernel(1, threads=32):
        a[0] = T.call_extern("float16", "nowhere")

chosen = once(lambda a, b: tuned(len(a))(a))
too_large = once(lambda a, b: tilelang.compile(copying(len(a), 200_000), out_idx=1)(a))
broken = once(lambda a, b: tilelang.compile(calls_nothing)(a))
misused = once(lambda a, b: add_kernel(a.dtype)(a, b[:9]))
elsewhere = once(
    lambda a, b: tilelang.compile(calls_nothing, target={"kind": "cuda", "arch": "sm_80"})
)
""",
    "helion": """
@helion.kernel(static_shapes=False)
def doubled(a):
    out = torch.empty_like(a)
    for tile in hl.tile(a.size(0)):
        out[tile] = a[tile] * 2
    return out

@helion.kernel(autotune_effort="none")
def misspelt(a):
    for tile in hl.tile(a.size(0)):
        a[tile] = nowhere
    return a

chosen = once(lambda a, b: doubled(a))
broken = once(lambda a, b: misspelt(a))
""",
}


@pytest.fixture(scope="module")
def compiled(tmp_path_factory, require):
    """`compiled(language)` has the builds by implementation and target. Triton's are beside."""
    folder = shutil.copytree(EXAMPLES, tmp_path_factory.mktemp("languages"), dirs_exist_ok=True)
    (folder / "problem.py").write_text(PROBLEM)

    @functools.cache
    def compiled(language):
        require(importlib.util.find_spec(MODULES[language]), language)
        stage, own = OWN_STAGES[language]
        text = START.format(language=language, stage=stage, own=own) + OTHERS[language]
        (folder / f"in_{language}.py").write_text(text)
        names = ["both", *re.findall(r"^(\w+) = once", text, re.M)]
        impls = ["problem.py:triton", *(f"in_{language}.py:{name}" for name in names)]
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            patch.setenv("KERNELLAB_CACHE", str(folder / "cache"))
            result = kl.compile("problem.py:problem", impls, target=TARGETS)
        builds = {}
        for build in result.builds:
            builds.setdefault((build.run.impl.partition(":")[2], build.target), build)
        return builds

    return compiled


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("language", MODULES)
def test_a_matmul_and_an_add_compile_and_compare_with_tritons(compiled, language, target):
    build, tritons = (compiled(language)[name, target] for name in ("both", "triton"))
    assert build.run.verdict == "compiled", build.run.reason
    assert [outcome.state for outcome in build.run.expectations] == ["held", "held"]
    grids = {
        "cute": [(8, 16, 1), (64, 1, 1)],
        "tilelang": [(2, 2, 1), (16, 1, 1)],
        "helion": [(4, 1, 1), (32, 1, 1)],
    }
    assert [binary.launch.grid for binary in build.binaries] == grids[language]
    for ours, theirs in zip(build.binaries, tritons.binaries, strict=True):
        assert ours.language == language
        assert f"code for {target}" in ours.text("sass")
        assert f".target {target}" in ours.text("ptx")
        found = kl.diff(theirs, ours)
        assert (found.status, found.same) == (0, False)
        assert f"with_{language}.py:" in str(found)


@pytest.mark.parametrize(
    ("language", "kind", "line"),
    [
        ("cute", "matrix", "cute.gemm("),
        ("tilelang", "store", "T.copy(total"),
        ("helion", "matrix", "torch.addmm("),
    ],
)
def test_the_instructions_have_the_users_line(compiled, language, kind, line):
    matmul = compiled(language)["both", "sm_90"].binaries[0]
    places = [instruction.place for instruction in Code.of(matmul).all_of(kind)]
    # ptxas may give the very last one the line of the store that waits for it.
    assert {line in linecache.getline(*place) for place in places[:-1] or places} == {True}


@pytest.mark.parametrize(
    ("language", "name", "verdict", "cause", "said"),
    [
        ("cute", "broken", "crashed", "does-not-compile", r"at in_cute.py:\d+: a\[0\] = a.nowh"),
        ("cute", "misused", "crashed", None, r"Mismatched b\.shape"),
        ("cute", "refusing", "unsupported", "other", "only f16"),
        ("cute", "too_large", "unsupported", "device-limit", "300,000 bytes of shared"),
        ("cute", "elsewhere", "unsupported", "device-limit", "sm_100a"),
        ("cute", "skipped", "unsupported", "needs-gpu", "launches no kernel|only calls torch"),
        ("cute", "exporting", "unsupported", "needs-gpu", "exports"),
        ("tilelang", "broken", "crashed", "does-not-compile", r"at in_tilelang.py:\d+: a\[0\] ="),
        ("tilelang", "misused", "crashed", None, "shape"),
        ("tilelang", "too_large", "unsupported", "device-limit", "400,000 bytes of shared"),
        ("tilelang", "elsewhere", "unsupported", "device-limit", "sm_80"),
        ("helion", "broken", "crashed", "does-not-compile", r"at in_helion.py:\d+: a\[tile\] ="),
    ],
)
def test_what_a_gpu_would_not_run_is_not_compiled(compiled, language, name, verdict, cause, said):
    run = compiled(language)[name, "sm_90"].run
    assert (run.verdict, run.cause) == (verdict, cause), run.reason
    assert re.search(said, run.reason), run.reason


def test_cutes_launch_is_what_its_host_code_computes(compiled):
    [binary] = compiled("cute")["chosen", "sm_90"].binaries
    assert binary.launch == Launch((264, 1, 1), (32, 1, 1), 64, (2, 1, 1))


def test_tilelangs_autotuner_gives_its_first_configuration_that_fits(compiled):
    [binary] = compiled("tilelang")["chosen", "sm_90"].binaries
    assert binary.config == {"shared": 2048, "size": 2048}
    assert binary.launch == Launch((8, 1, 1), (128, 1, 1), 4096)


def test_helion_without_a_configuration_gives_its_default_and_keeps_sizes_dynamic(compiled):
    [binary] = compiled("helion")["chosen", "sm_90"].binaries
    assert binary.config == {"config": "default"}
    assert "16384" not in binary.text("triton")


INTERPRETED = """
import helion, helion.language as hl, torch

def sizes(*sizes): return [helion.Config(block_sizes=[size]) for size in sizes]

@helion.kernel(configs=[*sizes(64), helion.Config(block_sizes=[32], pid_type="persistent_blocked")])
def right(a, b):
    out = torch.empty_like(a)
    for tile in hl.tile(a.size(0)):
        out[tile] = a[tile] + b[tile]
    return out

@helion.kernel(configs=sizes(128, 32))
def wrong_in_one(a, b):
    out = torch.empty_like(a)
    for tile in hl.tile(a.size(0)):
        out[tile] = a[tile] + b[tile] + tile.begin
    return out

unconfigured = helion.kernel(right.fn)
"""


@pytest.fixture
def helion(write, require):
    require(importlib.util.find_spec("helion"), "Helion")
    write("mine.py", INTERPRETED)


def test_helion_is_checked_in_the_interpreter_in_each_configuration(helion):
    impls = ["mine.py:unconfigured", "mine.py:wrong_in_one"]
    right, wrong = kl.check("add", impls, cases="n=100", device="cpu").runs
    assert (right.verdict, right.interpreted) == ("right", True), right.reason
    assert wrong.verdict == "wrong"
    assert "configuration config='helion.Config(block_sizes=[32])'" in wrong.reason


def test_tune_takes_helions_configurations(helion, device):
    result = kl.tune("add", "mine.py:right", cases="n=100", device=device, budget=0.1)
    runs = [run for run in result.runs if run.impl == "mine.py:right"]
    assert {run.verdict for run in runs} == {"right"}
    assert sorted(run.config["config"] for run in runs) == [
        "helion.Config(block_sizes=[32], pid_type='persistent_blocked')",
        "helion.Config(block_sizes=[64])",
    ]
    assert config_line(runs[0].config) == runs[0].config["config"]


@pytest.mark.gpu
@pytest.mark.parametrize(("problem", "name"), [("add", "add"), ("gemm", "matmul")])
@pytest.mark.parametrize("language", MODULES)
def test_it_is_checked_and_timed_on_a_gpu(language, problem, name, require):
    require(importlib.util.find_spec(MODULES[language]), language)
    impl, case = (
        f"{EXAMPLES}/with_{language}.py:{name}",
        "n=65536" if name == "add" else "m=n=k=512",
    )
    [run] = [r for r in kl.bench(problem, impl, cases=case, dtype="f16").runs if r.impl == impl]
    assert run.verdict == "right", run.reason
    assert run.time_us.value > 0


LOADED = """
import sys, torch, kernellab as kl
from kernellab._runtimes.cuda.launch_trace import Watcher
from kernellab._toolchains import cuobjdump

watcher, (folder, module) = Watcher(), sys.argv[1:]
sys.path.insert(0, folder)
x = torch.randn(512, 512, device="cuda", dtype=torch.float16)
for problem, name, given, case in (
    ("add", "add", x.view(-1), "n=262144"),
    ("gemm", "matmul", x, "m=n=k=512"),
):
    result = kl.compile(problem, f"{folder}/{module}.py:{name}", cases=case, dtype="f16")
    impl, other = getattr(__import__(module), name).fn, given.clone()
    impl(given, other)  # It may search.
    [seen] = watcher.watch(lambda: impl(given, other))
    loaded = [cuobjdump.sass(cubin, seen.name) for cubin in seen.cubins]
    assert any(
        (binary.name, binary.launch) == (seen.name, seen.launch) and binary.text("sass") in loaded
        for binary in result.binaries
    ), (seen.name, seen.launch, result)
    print(name)
"""


@pytest.mark.gpu
@pytest.mark.parametrize("language", MODULES)
def test_the_sass_is_that_of_a_real_launch(language, write, python, require, monkeypatch):
    monkeypatch.setenv(
        "HELION_AUTOTUNE_BENCHMARK_SUBPROCESS", "0"
    )  # It would run the script again.
    require(importlib.util.find_spec(MODULES[language]), language)
    done = python(write("loaded.py", LOADED), EXAMPLES, f"with_{language}")
    assert (done.returncode, done.stdout.split()[-1:]) == (0, ["matmul"]), done.stderr
