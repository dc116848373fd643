import importlib.util
from pathlib import Path
from typing import Annotated
from unittest import mock

import pytest
import torch

import kernellab as kl
from kernellab._check.failures import Refused
from kernellab._check.variables import variables_set
from kernellab._frontends.cutile.signatures import signature_of

MINE = """
    import cuda.tile as ct, torch, kernellab as kl
    from cuda.tile import launch

    double = kl.Problem(lambda x: 2 * x, "x:T[n] -> T[n]", cases={"n": 4096})

    @ct.kernel
    def kernel(x, out, factor, TILE: ct.Constant[int]):
        ct.store(out, (ct.bid(0),), factor * ct.load(x, (ct.bid(0),), (TILE,)))

    def plain(x, out, tile=1024):
        launch(torch.cuda.current_stream(), (ct.cdiv(len(x), tile),), kernel, (x, out, 2.0, tile))

    def searching(x, out):
        grid, arguments = lambda tile: (ct.cdiv(len(x), tile),), lambda tile: (x, out, 2.0, tile)
        found = ct.tune.exhaustive_search([256, 512], None, grid, kernel, arguments)
        plain(x, out, found.best.config)

    def broken(x, out): plain(x, out, 1000)
    good = kl.Impl(plain, outputs="filled")
"""


@pytest.fixture(autouse=True)
def mine(write, require):
    require(importlib.util.find_spec("cuda.tile"), "cuTile")
    write("mine.py", MINE)


def test_launches_searches_and_errors_are_recorded_with_no_gpu():
    impls = ["mine.py:good", "mine.py:searching", "mine.py:broken"]
    good, searching, broken = kl.compile("mine.py:double", impls, target="sm_90a").builds
    assert "LDG.E.128" in good.binaries[0].text("sass")
    assert [binary.launch.grid[0] for binary in searching.binaries] == [16, 8]
    assert broken.run.verdict == "crashed"
    assert "at mine.py:9: ct.store(out" in broken.run.reason


def test_it_is_checked_on_a_gpu_and_compiled_without(device, monkeypatch):
    monkeypatch.syspath_prepend(".")
    spec = importlib.util.spec_from_file_location("tiles_of_mine", "mine.py")
    spec.loader.exec_module(mine := importlib.util.module_from_spec(spec))
    [run] = kl.check(mine.double, mine.good, cases="n=5000", device=device).runs
    assert run.verdict == ("right" if device == "cuda" else "compiled"), run.reason
    assert not any("calling process" in note for note in run.notes)


@pytest.mark.gpu
def test_a_kernel_runs_under_an_env(write):
    write(
        "with_env.py",
        MINE.replace("    launch(", "    ct.launch(").replace(
            '"filled"', '"filled", env={"A": "1"}'
        ),
    )
    assert kl.check("with_env.py:double", "with_env.py:good", cases="n=5000")


def test_each_env_launches_a_kernel_object_of_its_own():
    import cuda.tile as ct

    @ct.kernel(occupancy=2)
    def kernel():
        pass

    with mock.patch.object(ct, "launch") as launch:
        for value in "121":
            with variables_set({"FOR_THE_COMPILER": value}):
                ct.launch(None, (1,), kernel, ())
        with variables_set({"CUDA_HOME": "elsewhere"}), pytest.raises(Refused, match="CUDA_HOME"):
            ct.launch(None, (1,), kernel, ())
    first, second, third = (call.args[2] for call in launch.call_args_list)
    assert (first is third, first is second, first is kernel) == (True, False, False)


BY_NAME = """
    import functools, pickle, types, cuda.tile as ct
    from cuda.tile import launch
    from kernellab._check.variables import variables_set

    @ct.kernel
    def kernel(): pass

    def closed(own): return lambda *args: own(*args)
    ways = [lambda *args: launch(*args), closed(launch), lambda *args: holder.launch(*args)]
    holder = types.SimpleNamespace(launch=launch)
    with variables_set({"A": "0"}):
        from cuda.tile import launch as late
    ways += [late, pickle.loads(pickle.dumps(launch))]
    ct.launch.native = lambda stream, grid, kernel, arguments: kernel  # There may be no driver.
    for way in ways:
        launched = []
        for value in "121":
            with variables_set({"A": value}):
                launched.append(way(None, (1,), kernel, ()))
        launched.append(way(None, (1,), kernel, ()))
        print([[*launched, kernel].index(each) for each in (*launched, kernel)])
"""


def test_env_reaches_a_launch_under_any_name(write, python):
    done = python(write("by_name.py", BY_NAME))
    assert done.stdout == "[0, 1, 0, 3, 3]\n" * 5, done.stderr


@pytest.mark.parametrize(
    ("holding", "place"),
    [
        ("on_stream = functools.partial(ct.launch, None)", "held.py:on_stream"),
        ("def run(launch=ct.launch): pass", "held.py:run"),
        ("class Op: launch = ct.launch", "the class Op"),
    ],
)
def test_env_is_refused_where_a_launch_cannot_be_reached(write, holding, place):
    write(
        "held.py",
        f"""
        import functools, cuda.tile as ct, kernellab as kl
        {holding}
        add = kl.Impl(lambda a, b: a + b, env={{"A": "1"}})
        """,
    )
    [run] = kl.check("add", "held.py:add", cases="n=8", device="cpu").runs
    assert (run.verdict, f"{place} holds cuTile's" in run.reason) == ("unsupported", True)


@pytest.mark.gpu
def test_a_launch_that_was_imported_by_name_compiles_under_each_env(write):
    noting = """
    import os
    compile_it = ct.kernel._compile

    def noting(*args, **kwargs):
        with open("compiled.txt", "a") as file:
            print(os.environ.get("A"), file=file)
        return compile_it(*args, **kwargs)

    ct.kernel._compile = noting
    first, second = (kl.Impl(plain, outputs="filled", env={"A": value}) for value in "12")
    """
    write("noted.py", MINE + noting)
    impls = [f"noted.py:{name}" for name in ("good", "first", "second")]
    assert kl.check("noted.py:double", impls, cases="n=5000")
    assert set(Path("compiled.txt").read_text().split()) == {"None", "1", "2"}


def test_without_the_extra_it_says_how_to_install_it(write):
    write(
        "bare.py",
        "import sys; sys.modules['cuda.tile'] = None\n"
        + "from kernellab.kernels.add import PROBLEM",
    )
    [run] = kl.compile("bare.py:PROBLEM", "cutile", target="sm_80").runs
    assert (run.verdict, "pip install 'cuda-tile" in run.reason) == ("unsupported", True)


def test_a_launch_without_cutiles_compiler_is_unsupported_and_no_crash():
    def launch(a, b):
        from cuda.tile import _compile

        with (
            mock.patch.object(_compile, "_find_pip_tileiras", return_value=None),
            mock.patch("shutil.which", return_value=None),
        ):
            _compile._find_compiler_bin.__wrapped__()

    [run] = kl.check("add", launch, cases="n=8", device="cpu").runs
    assert (run.verdict, "tileiras, is missing" in run.reason) == ("unsupported", True)


@pytest.mark.gpu
def test_signatures_are_those_that_cutile_derives():
    import cuda.tile as ct
    from cuda.tile.compilation import KernelSignature

    static = Annotated[
        ct.Array, ct.ArrayAnnotation(static_shape_dims=(0,), static_stride_dims=(0,))
    ]

    @ct.kernel
    def kernel(x, wide: ct.IndexedWithInt64, fixed: static, i, f, b, pair, C: ct.Constant[int]):
        pass

    whole = torch.zeros(64, 48, device="cuda", dtype=torch.float16)
    views = [whole, whole.T, whole[1:, 1:], whole[:1], whole[:, :1], whole[::2, ::3], whole[3]]
    views += [whole[:1].expand(16, 48), whole.view(2, 2, 2, 2, 4, 48), whole.bool(), whole.long()]
    for view in views:
        arguments = (view, view, view, 1, 2.0, True, ([view, view], 3), 16)
        ours = signature_of(kernel, arguments)
        theirs = KernelSignature.from_kernel_args(kernel, arguments, ours.calling_convention)
        assert ours.parameters == theirs.parameters
