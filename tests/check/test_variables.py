"""`Impl(env=)` takes effect, or is refused. Each function is wrong if it sees FAST."""

import linecache
import shutil

import pytest
import torch

import kernellab as kl

SMALL = {"cases": "n=8", "device": "cpu"}
KEEPING = {
    "cache": "@functools.cache\ndef fast(): return os.getenv('FAST')",
    "global": "def fast():\n  global seen\n  seen = seen or [os.getenv('FAST')]\n  return seen[0]",
    "default": "def fast(found=os.environ.setdefault('FAST', '')): return found",
    "late_import": "def fast():\n  import late\n  return late.FAST",
}


def switched(definition, name="FAST"):
    return (
        f"import functools, os, kernellab as kl\nseen = None\n{definition}\n"
        "plain = lambda a, b: a - b if fast() else a + b\n"
        f"impl = kl.Impl(plain, env={{'{name}': '1'}})\n"
    )


@pytest.mark.parametrize("way", KEEPING)
def test_a_variable_whose_value_the_code_keeps_is_refused(write, way):
    write("late.py", "import os\nFAST = 'FAST' in os.environ")
    write("k.py", switched(KEEPING[way]))
    plain, run = kl.check("add", "k.py:plain", "k.py:impl", **SMALL).runs
    place = {"cache": "k.py:4", "global": "k.py:5", "default": "k.py:3"}.get(way, "late.py:2")
    assert (plain.verdict, run.verdict) == ("right", "unsupported")
    assert f"FAST, which {place} reads only once" in run.reason


@pytest.mark.parametrize(
    ("top", "verdict"),
    [
        ("FLAGS = os.getenv('MY_' + 'FLAGS')\nfast = lambda: FLAGS", "unsupported"),
        (
            "os.environ['MY_FLAGS'] = os.getenv('MY_FLAGS', '') + ' '\n"
            "fast = lambda: os.environ['MY_FLAGS'].strip()",
            "wrong",
        ),
        ("os.environ.setdefault('MY_FLAGS', '')\nfast = lambda: os.environ['MY_FLAGS']", "wrong"),
    ],
)
def test_flags_may_be_read_at_import_only_to_be_extended(write, top, verdict):
    write("k.py", switched(top, "MY_FLAGS"))
    assert kl.check("add", "k.py:impl", **SMALL).runs[0].verdict == verdict


def test_what_a_script_read_before_it_called_the_lab_is_refused(write, python):
    write("settings.py", "import os\ndef read(): return os.environ.get('FAST')\nFAST = read()")
    script = switched("from settings import FAST\nfast = lambda: FAST")
    done = python(write("script.py", f"{script}print(kl.check('add', impl, **{SMALL}).runs[0])"))
    assert "FAST, which settings.py:2 reads only once" in done.stdout, done.stderr


def test_what_a_notebook_read_is_refused(monkeypatch):
    cells, found = ["import os\nFAST = os.getenv('FAST')", switched("fast = lambda: FAST")], {}
    for number, cell in enumerate(cells):
        entry = len(cell), None, cell.splitlines(True), f"<cell {number}>"
        monkeypatch.setitem(linecache.cache, entry[3], entry)
        exec(compile(cell, entry[3], "exec"), found)
    [run] = kl.check("add", found["impl"], **SMALL).runs
    assert "FAST, which a cell that this notebook has run reads only once" in run.reason


@pytest.mark.parametrize("at_import", ["built()", ""])
def test_a_compilers_flags_are_refused_for_an_extension(write, at_import):
    write(
        "k.py",
        f"""
        import functools, kernellab as kl
        from torch.utils import cpp_extension

        cpp_extension._write_ninja_file_and_build_library = lambda **_: None
        cpp_extension._import_module_from_library = lambda *_: None
        built = functools.cache(lambda: cpp_extension.load_inline("e", "", build_directory="."))
        {at_import}
        plain = lambda a, b: built() or a + b
        impl = kl.Impl(plain, env={{"NVCC_APPEND_FLAGS": "--use_fast_math"}})
        """,
    )
    for names in (["k.py:impl", "k.py:plain"], ["k.py:plain", "k.py:impl"]):
        runs = {run.impl: run for run in kl.check("add", names, **SMALL).runs}
        assert runs["k.py:plain"].verdict == "right"
        assert "which the build of a torch extension reads" in runs["k.py:impl"].reason


def test_a_compilers_variables_are_refused_for_torch_compile(write, require):
    require(shutil.which("g++"), "g++")
    write(
        "k.py",
        """
        import torch, kernellab as kl
        impl = kl.Impl(torch.compile(lambda a, b: a + b), env={"DISABLE_MMA_V3": "1"})
        """,
    )
    [run] = kl.check("add", "k.py:impl", **SMALL, timeout=600).runs
    assert (run.verdict, "which torch.compile reads" in run.reason) == ("unsupported", True)


def test_tritons_variables_are_refused_for_a_compiled_kernel_that_is_kept():
    def kept(a, b):
        from triton.compiler import CompiledKernel

        object.__new__(CompiledKernel)[(1, 1, 1)](a, b)

    [run] = kl.check("add", kl.Impl(kept, env={"DISABLE_MMA_V3": "1"}), **SMALL).runs
    assert (run.verdict, "keeps its compiled kernel reads" in run.reason) == ("unsupported", True)


def test_what_runs_within_the_program_refuses_an_env():
    x, impl = torch.ones(4), kl.Impl(lambda x: -x, env={"FAST": "1"})
    calls = [lambda: kl.time(impl, x), lambda: kl.assert_matches(impl, torch.neg, x)]
    for call in calls:
        with pytest.raises(kl.UsageError, match="Set FAST before the program starts"):
            call()
