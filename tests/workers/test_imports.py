"""Each file gets the modules that Python would give it alone."""

import os
import py_compile
import shutil

import pytest

import kernellab as kl

SMALL = {"cases": "n=64", "device": "cpu"}
KERNELS = {
    "at the top": "import helper\ndef add(a, b): return helper.op(a, b)",
    "late": "def add(a, b):\n    import helper\n    return helper.op(a, b)",
    "by importlib": "import importlib\n"
    "def add(a, b): return importlib.import_module('helper').op(a, b)",
    "compiled": "import torch, helper\n"
    "add = torch.compile(lambda a, b: helper.op(a, b), backend='eager')",
}


def two_versions(write, kernel, helper="helper.py"):
    for folder, sign in (("v1", 1), ("v2", -1)):
        write(f"{folder}/kernel.py", kernel)
        write(f"{folder}/{helper}", f"SIGN = {sign}\ndef op(a, b): return a + SIGN * b")


def verdicts(result):
    return [run.verdict for run in result.runs if run.named]


@pytest.mark.parametrize("how", KERNELS)
def test_helpers_of_one_name_stay_apart(write, how):
    two_versions(write, KERNELS[how])
    result = kl.bench("add", "v1/kernel.py:add", "v2/kernel.py:add", **SMALL, rounds=4)
    assert verdicts(result) == ["right", "wrong"], result
    assert result.runs[0].time_us


@pytest.mark.parametrize("init", [True, False])
def test_so_do_packages(write, init):
    two_versions(write, "from ops.math import op\ndef add(a, b): return op(a, b)", "ops/math.py")
    for folder in ("v1", "v2") if init else ():
        write(f"{folder}/ops/__init__.py", "")
    result = kl.check("add", "v2/kernel.py:add", "v1/kernel.py:add", **SMALL)
    assert verdicts(result) == ["wrong", "right"]


def test_a_late_import_holds_while_the_two_are_timed_in_turns(write):
    for folder in ("v1", "v2"):
        write(f"{folder}/helper.py", f"NAME = '{folder}'")
        write(
            f"{folder}/k.py",
            f"def add(a, b):\n    import helper\n    return a + b * (helper.NAME == '{folder}')",
        )
    result = kl.bench("add", "v1/k.py:add", "v2/k.py:add", **SMALL, rounds=6)
    assert all(run.time_us for run in result.runs), result


def test_the_problem_has_its_own_helper_too(write):
    two_versions(write, KERNELS["late"])
    write(
        "v1/problem.py",
        """
        import kernellab as kl

        def reference(a, b):
            import helper
            return helper.op(a, b)

        P = kl.Problem(reference, "a:f32[n] b:f32[n] -> f32[n]")
        """,
    )
    assert verdicts(kl.check("v1/problem.py:P", "v2/kernel.py:add", **SMALL)) == ["wrong"]


def test_two_files_of_one_folder_do_not_share_what_they_set(write):
    write(
        "helper.py", "import os\nSIGN = 1\ndef op(a, b): return a + SIGN * int(os.environ['S']) * b"
    )
    for name, sign, variable in (("a", 1, 1), ("b", -1, 1), ("c", 1, -1)):
        write(
            f"{name}.py",
            f"import os, helper\nhelper.SIGN = {sign}\n"
            f"os.environ['S'] = '{variable}'\nadd = helper.op",
        )
    result = kl.check("add", "a.py:add", "b.py:add", "c.py:add", **SMALL)
    assert verdicts(result) == ["right", "wrong", "wrong"]


@pytest.mark.parametrize("older", ["old", "site-packages"])
@pytest.mark.parametrize("named", ["new/mypkg/api.py", "by_path.py"])
def test_the_named_package_wins_over_an_older_copy(write, monkeypatch, tmp_path, older, named):
    for folder, sign in ((older, "+"), ("new", "-")):
        write(f"{folder}/mypkg/__init__.py", "")
        write(f"{folder}/mypkg/core.py", f"def op(a, b): return a {sign} b")
        write(f"{folder}/mypkg/api.py", "from mypkg.core import op as add")
    write("by_path.py", "import sys\nsys.path.insert(0, 'new')\nfrom mypkg.api import add")
    write("installed.py", "from mypkg.api import add")
    monkeypatch.syspath_prepend(tmp_path / older)
    result = kl.check("add", "installed.py:add", f"{named}:add", "./installed.py:add", **SMALL)
    assert verdicts(result) == ["right", "wrong", "right"]


def test_a_quick_edit_of_the_same_size_runs(write):
    write("k.py", KERNELS["at the top"])
    helper = write("helper.py", "def op(a, b): return a + b")
    py_compile.compile(str(helper))
    before = helper.stat()
    helper.write_text("def op(a, b): return a - b")
    os.utime(helper, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert verdicts(kl.check("add", "k.py:add", **SMALL)) == ["wrong"]


def test_calls_sees_an_edit(write):
    for scale in ("a + b", "b + a"):
        write("k.py", f"def add(a, b):\n    add.text = '{scale}'\n    return {scale}")
        call = kl.calls("add", "k.py:add", **SMALL)[0]
        with call.ready() as launch:
            assert launch.func.text == scale


def test_a_file_may_be_named_like_a_library(write):
    write("triton.py", "raise SystemExit('This is not Triton.')")
    write("wave.py", "def op(a, b): return a + b")
    write("k.py", "import triton.language\nfrom wave import op as add")
    assert kl.check("add", "k.py:add", **SMALL)


OPERATOR = """
    import torch

    @torch.library.custom_op("mine::add", mutates_args=())
    def op(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return a {} b
"""


def test_two_operators_of_one_name_are_refused(write):
    for folder, sign in (("v1", "-"), ("v2", "+")):
        write(f"{folder}/helper.py", OPERATOR.format(sign))
        write(f"{folder}/k.py", KERNELS["at the top"])
    with pytest.raises(
        kl.UsageError, match=r"v1/helper\.py and v2/helper\.py both define the oper"
    ):
        kl.check("add", "v1/k.py:add", "v2/k.py:add", **SMALL)


def test_one_operator_serves_two_files(write):
    write(
        "helper.py",
        """
        import torch

        torch.library.define("mine::once", "(Tensor a, Tensor b) -> Tensor")
        torch.library.impl("mine::once", "default", lambda a, b: a + b)
        op = torch.ops.mine.once
        """,
    )
    for name in "ab":
        write(f"{name}.py", KERNELS["at the top"])
    assert kl.check("add", "a.py:add", "b.py:add", **SMALL)


def test_two_builds_of_one_native_module_are_refused(write, tmp_path):
    import psutil._psutil_linux as native

    for folder in ("v1", "v2"):
        write(f"{folder}/k.py", "import _psutil_linux\ndef add(a, b): return a + b")
        shutil.copy(native.__file__, tmp_path / folder)
    with pytest.raises(kl.UsageError, match="both define the native module _psutil_linux"):
        kl.check("add", "v1/k.py:add", "v2/k.py:add", **SMALL)


def test_extensions_that_differ_only_in_a_header_are_both_built(write, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "extensions"))
    for folder, sign in (("v1", 1), ("v2", -1)):
        write(f"{folder}/sign.h", f"#define SIGN {sign}")
        write(f"{folder}/sign.cpp", '#include "sign.h"\nextern "C" int sign() { return SIGN; }')
        write(
            f"{folder}/k.py",
            """
            import ctypes, pathlib
            from torch.utils.cpp_extension import load

            source = str(pathlib.Path(__file__).with_name("sign.cpp"))
            SIGN = ctypes.CDLL(load("sign", [source], is_python_module=False)).sign()

            def add(a, b):
                return a + SIGN * b
            """,
        )
    monkeypatch.setenv("PATH", f"{os.path.dirname(os.sys.executable)}:{os.environ['PATH']}")
    assert verdicts(kl.check("add", "v1/k.py:add", "v2/k.py:add", **SMALL)) == ["right", "wrong"]


IMPORTS = "import torch, triton, triton.language as tl"
TRITON = f"""
    {IMPORTS}
    from helper import combine

    @triton.jit
    def kernel(A, B, C, n, BLOCK: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(C + i, combine(tl.load(A + i, i < n), tl.load(B + i, i < n)), i < n)

    def add(a, b):
        c = torch.empty_like(a)
        kernel[(triton.cdiv(len(a), 256),)](a, b, c, len(a), 256)
        return c
"""


def test_triton_kernels_with_helpers_of_one_name(write, device):
    for folder, sign in (("v1", "+"), ("v2", "-")):
        write(f"{folder}/k.py", TRITON)
        write(
            f"{folder}/helper.py",
            f"{IMPORTS}\n@triton.jit\ndef combine(a, b): return a {sign} b",
        )
    result = kl.bench("add", "v1/k.py:add", "v2/k.py:add", cases="n=999", device=device, rounds=4)
    assert verdicts(result) == ["right", "wrong"]


TUNED = {
    "a dict": ("T = {{'x': {}}}", "helper.T['x']"),
    "a list": ("T = [[{}]]", "helper.T[0][0]"),
    "a set": ("T = {{{}}}", "min(helper.T)"),
    "an object": ("class C: pass\nT = C()\nT.x = {}", "helper.T.x"),
    "a class": ("class B: x = {}\nclass T(B): pass", "helper.T.x"),
    "a late import": ("X = {}", "late()"),
}


@pytest.mark.parametrize("holder", TUNED)
def test_a_winner_is_dropped_when_what_the_function_reads_changes(write, holder):
    definition, use = TUNED[holder]
    write("helper.py", definition.format(1))
    write(
        "k.py",
        f"""
        import helper, kernellab as kl

        seen = {{}}

        def late():
            from helper import X
            return X

        def add(a, b, block=1):
            seen[a.shape] = {use}
            return a + b

        tuned = kl.Impl(add, tune={{"block": [1, 2]}})
        """,
    )
    assert kl.tune("add", "k.py:tuned", **SMALL, rounds=2)
    assert kl.check("add", "k.py:tuned", **SMALL).runs[0].config
    write("helper.py", definition.format(2))
    assert not kl.check("add", "k.py:tuned", **SMALL).runs[0].config


def test_the_import_hooks_start_no_import_of_their_own(python):
    """They would be asked about it before they had their answer."""
    code = (
        "import sys; from kernellab._files.tracebacks import is_users_file; "
        "before = set(sys.modules); is_users_file('mine.py'); print(set(sys.modules) - before)"
    )
    assert python("-c", code).stdout == "set()\n"


@pytest.mark.parametrize("read", ["os.getenv('FAST')", "'FAST' in os.environ"])
def test_env_is_refused_for_a_variable_that_the_file_read_at_import(write, read):
    write(
        "switched.py",
        f"""
        import os, kernellab as kl

        FAST = {read}
        early = kl.Impl(lambda a, b: a - b if FAST else a + b, env={{"FAST": "1"}})
        late = kl.Impl(lambda a, b: a - b if os.getenv("SLOW") else a + b, env={{"SLOW": "1"}})
        """,
    )
    early, late = kl.check("add", "switched.py:early", "switched.py:late", cases="n=8").runs
    assert (early.verdict, late.verdict) == ("unsupported", "wrong")
    assert "FAST, which its file reads only once" in early.reason
