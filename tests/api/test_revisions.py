"""IMPL@REV. As a rule the committed files add, and today's subtract: a verdict tells which ran."""

import importlib
import os
import shlex
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from sysconfig import get_path

import pytest

import kernellab as kl
from kernellab._files import git_snapshots
from kernellab._files.copied_snapshots import CopiedSnapshots
from kernellab._files.dependency_scan import stamp
from kernellab._jobs.revisions import revisions_in, split_revision
from kernellab._jobs.source_files import headers_of, source_files_of
from kernellab._model.errors import Place
from kernellab._model.options import Options
from kernellab._remote.upload import upload_of
from kernellab._session.items import WorkItem
from kernellab._toolchains import nvrtc

PLUS, MINUS = "def op(a, b): return a + b\n", "def op(a, b): return a - b\n"
SMALL = {"cases": "n=4", "device": "cpu"}


def git(*words, at="."):
    settings = ["-c", "user.name=A", "-c", "user.email=a@b", "-c", "protocol.file.allow=always"]
    done = subprocess.run(["git", *settings, *words], cwd=at, check=True, capture_output=True)
    return done.stdout.decode().strip()


def commit(at="."):
    git("add", "-A", at=at)
    git("commit", "-m", "A message", at=at)
    return git("rev-parse", "HEAD", at=at)


@pytest.fixture
def repo(write, tmp_path, monkeypatch):
    """Writes a file into a repository, which is the current folder."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    (root := tmp_path / "repo").mkdir()
    git("init", "-b", "main", at=root)
    monkeypatch.chdir(root)
    return lambda name, text: write(root / name, text)


def verdicts(*impls, problem="add"):
    return {run.impl: run.verdict for run in kl.check(problem, *impls, **SMALL).runs}


def old_text(name):
    return Path(revisions_in("add", [name])[name].reference.partition(":")[0]).read_text()


def late(statement):
    return f"def op(a, b):\n    {statement}\n    return op(a, b)\n"


def test_old_code_gets_its_own_helpers_however_it_finds_them(repo, monkeypatch):
    root = Path.cwd()
    ways = {
        "beside": "from helper import op",
        "late": late("from helper import op"),
        "on_the_path": "from pkg.inner import op",
        "namespace": late("from space.inner import op"),
        "last_finder": late("from by_last.inner import op"),
        "first_finder": "from by_first.inner import op",
        "inserted": f"import sys; sys.path.insert(0, '{root}/far'); from distant import op",
        "relative_path": late("exec(open('far/distant.py').read(), found := {}); op = found['op']"),
        "variable": "import os; exec(open(os.environ['FAR'] + '/distant.py').read())",
        "linked": "from link import op",
        "relative_folder": "import sys; sys.path.insert(0, 'far'); from distant import op",
    }
    helpers = ["bench/helper.py", "far/distant.py", "src/space/inner.py", "src/pkg/inner.py"]
    helpers += ["editable/last/inner.py", "editable/first/inner.py"]
    for name in helpers:
        repo(name, PLUS)
    for package in ("src/pkg", "editable/last", "editable/first"):
        repo(f"{package}/__init__.py", "")
    for name, text in ways.items():
        repo(f"bench/{name}.py", text)
    os.symlink(root / "far/distant.py", "bench/link.py")
    commit()
    for name in helpers:
        repo(name, MINUS)
    # As the editable installs of setuptools and of scikit-build do.
    finders = f"""
        import importlib.util, sys

        class Finder:
            def __init__(self, name): self.name = name
            def find_spec(self, name, path=None, target=None):
                if name == f"by_{{self.name}}":
                    file = f"{root}/editable/{{self.name}}/__init__.py"
                    return importlib.util.spec_from_file_location(name, file)

        sys.meta_path[:] = [Finder("first"), *sys.meta_path, Finder("last")]
        problem = __import__("kernellab").Problem(lambda a, b: a + b, "a:f32[n] b:f32[n] -> f32[n]")
        """
    repo("problem.py", finders)
    monkeypatch.syspath_prepend(root / "src")
    monkeypatch.setenv("FAR", f"{root}/far")
    index = Path(".git/index").read_bytes()

    names = [f"bench/{name}.py:op" for name in ways]
    found = verdicts([n + end for n in names for end in ("@HEAD", "")], problem="problem.py")
    assert found == {n + e: v for n in names for e, v in (("", "wrong"), ("@HEAD", "right"))}
    assert Path(".git/index").read_bytes() == index
    assert git("diff", "--name-only").split() == sorted(helpers)


def test_neither_version_takes_over_a_variable_that_the_other_sets(repo):
    text = (
        "import os\nSIGN = int(os.environ.setdefault('{}', '{}'))\nop = lambda a, b: a + SIGN * b"
    )
    for sign in (1, -1):
        for name in "xy":
            repo(f"{name}.py", text.format(f"SIGN_OF_{name}", sign))
        commit()
    found = verdicts("x.py:op", "x.py:op@HEAD~1", "y.py:op@HEAD~1", "y.py:op")
    assert list(found.values()) == ["wrong", "right", "right", "wrong"]


def test_a_file_that_old_code_generates_is_its_own(repo):
    repo("generated.txt", "committed")
    for sign in "+-":
        read = late("op = eval(open('generated.txt').read())")
        repo("k.py", f"open('generated.txt', 'w').write('lambda a, b: a {sign} b')\n{read}")
        commit()
    assert list(verdicts("k.py:op@HEAD~1", "k.py:op@HEAD").values()) == ["right", "wrong"]
    assert Path("generated.txt").read_text() == "committed"


def test_old_code_that_can_only_reach_todays_files_is_stopped(repo):
    root = Path.cwd()
    repo("helper.py", PLUS)
    repo("sign.txt", "1")
    repo("same.txt", "1")
    repo("by_path.py", late(f"op = __import__('runpy').run_path('{root}/helper.py')['op']"))
    for name in ("sign", "same"):
        repo(f"{name}.py", f"def op(a, b): return a + b * int(open('{root}/{name}.txt').read())")
    repo("forgetful.py", "from uncommitted import op")
    commit()
    repo("sign.txt", "+1")
    repo("uncommitted.py", PLUS)
    for name, file in (("by_path", "helper.py"), ("sign", "sign.txt")):
        with pytest.raises(kl.UsageError, match=f"opens today's {file}"):
            verdicts(f"{name}.py:op@HEAD")
    assert verdicts("same.py:op@HEAD") == {"same.py:op@HEAD": "right"}
    with pytest.raises(kl.UsageError, match=r"Only the work tree has uncommitted\.py") as raised:
        verdicts("forgetful.py:op@HEAD")
    assert raised.value.place == Place("forgetful.py", 1, revision="HEAD")


def test_a_compiler_does_not_get_todays_headers_by_an_absolute_path(repo):
    include = Path.cwd() / "inc"
    repo("inc/sign.h", "1")
    repo(
        "extension.py",
        f"""
        import subprocess
        from unittest import mock
        from torch.utils import cpp_extension

        def op(a, b):
            with mock.patch.object(cpp_extension, "_jit_compile", lambda *args, **_: args[2]):
                [flag] = cpp_extension.load("unbuilt", [], extra_cflags=["-I{include}"])
            return a + b * int(subprocess.check_output(["cat", flag[2:] + "/../sign.txt"]))
        """,
    )
    repo("sign.txt", "1")
    repo("by_hand.py", f"import subprocess; subprocess.run(['true', '-I', '{include}'])\n{PLUS}")
    commit()
    repo("sign.txt", "-1")
    found = verdicts("extension.py:op", "extension.py:op@HEAD")
    assert list(found.values()) == ["wrong", "right"]
    with pytest.raises(kl.UsageError, match="gives a program today's inc"):
        verdicts("by_hand.py:op@HEAD")


def test_an_absolute_path_in_a_source_or_a_makefile_leads_to_the_old_file(repo, require):
    require(shutil.which("cc") and shutil.which("make"), "cc and make")
    root = Path.cwd()
    body = "int sign(void) { return SIGN; }\n"
    repo("inc/sign.h", "#define SIGN 1\n")
    repo("inc/outer.h", f"#include <{root}/inc/sign.h>\n")
    repo("direct.c", f'#include "{root}/inc/sign.h"\n{body}')
    repo("nested.c", f'#include "inc/outer.h"\n{body}')
    repo("macro.c", f'#define HEADER "{root}/inc/sign.h"\n#include HEADER\n{body}')
    repo("made.c", f'#include "sign.h"\n{body}')
    repo("Makefile", f"INC = {root}/inc\nall:\n\tcc -shared -I$(INC) made.c -o $(CURDIR)/made.so\n")
    inline = repr(f'#include "{root}/inc/sign.h"\n{body}')
    builds = {n: f"os.system('cc -shared {n}.c -o {n}.so')" for n in ("direct", "nested", "macro")}
    builds["made"] = "os.system('make -s')"
    builds["inline"] = f"run('cc -shared -xc - -o inline.so'.split(), input=b{inline})"
    for name, build in builds.items():
        load = f"SIGN = ctypes.CDLL(os.path.abspath('{name}.so')).sign()"
        start = "import ctypes, os\nfrom subprocess import run"
        repo(f"k_{name}.py", f"{start}\n{build}\n{load}\nop = lambda a, b: a + SIGN * b")
    commit()
    repo("inc/sign.h", "#define SIGN -1\n")
    expected = {
        f"k_{name}.py:op{end}": verdict
        for name in builds
        for end, verdict in (("", "wrong"), ("@HEAD", "right"))
    }
    assert verdicts(*expected) == expected


def test_cuda_gets_the_old_header_by_an_absolute_path_and_no_uncommitted_one(repo, require):
    require(nvrtc.identity(), "NVRTC")
    root, parameters = Path.cwd(), "(const float* a, const float* b, float* out)"
    kernel = f'extern "C" __global__ void add{parameters} {{ out[0] = OP(a[0], b[0]); }}'
    repo("op.cuh", "#define OP(a, b) a + b\n")
    repo("k.cu", f'#include "{root}/op.cuh"\n{kernel}\n')
    repo("forgetful.cu", f'#include "{root}/new.cuh"\n{kernel}\n')
    repo(
        "k.py",
        f"""
        import cupy
        ROOT = "{root}"
        raw = cupy.RawKernel(f'#include <{{ROOT}}/op.cuh>\\n' + {kernel!r}, "add")
        def add(a, b, out): raw((1,), (1,), (a, b, out))
        """,
    )
    commit()
    for name in ("op.cuh", "new.cuh"):
        repo(name, "#define OP(a, b) a * b\n")
    built = kl.compile("add", "k.cu", "k.cu@HEAD", grid="1", block="1", cases="n=1").binaries
    built += kl.compile("add", "k.py:add", "k.py:add@HEAD", cases="n=1").binaries
    assert ["mul." in binary.text("ptx") for binary in built] == [True, False] * 2
    [run] = kl.compile("add", "forgetful.cu@HEAD", grid="1", block="1", cases="n=1").runs
    assert (run.verdict, "new.cuh is not in this revision" in run.reason) == ("crashed", True)


def test_the_last_right_version_keeps_a_header_that_it_names_by_an_absolute_path(repo, tmp_path):
    inner, outer = repo("inc/inner.h", "first"), repo("inc/outer.h", '#include "inner.h"')
    source = repo("k.cu", f'#include "{outer}"\n#include "{Path.cwd()}/unwatched.h"')
    sources = source_files_of(WorkItem("add", ["k.cu"], Options()).ref())
    assert (set(sources.files), sources.fixed) == ({source}, {inner, outer})
    assert headers_of(source) == {inner, outer}
    copies = CopiedSnapshots(tmp_path)
    copies.keep({path: stamp(path) for path in (source, inner, outer)})
    folder = copies.latest().folder
    assert Path(folder, "k.cu").read_text() == source.read_text().replace(
        str(outer), f"{folder}/inc/outer.h"
    )


@pytest.mark.parametrize(
    ("statement", "said"),
    [
        ("run(['true', '{outside}'])", "includes today's inc/sign.h"),
        ("run(['true', '-C', '{root}'])", "gives a program today's"),
        ("run(['true'], cwd='{root}')", "starts a program in today's"),
        ("run(['true', '{root}/build.sh'])", "gives a program today's build.sh"),
        ("run(['ninja'], cwd='{outside.parent}')", "includes today's inc/sign.h"),
        ("run(['true', '-L{root}/build'])", "git ignores build, .* from build.sh"),
        ("ctypes.CDLL('k.so')", "git ignores build/k.so"),
        ("run(['build.sh'])", "starts today's build.sh"),
        ("ctypes.CDLL('{root}/build/k.so')", "git ignores build/k.so, .* from build.sh"),
    ],
)
def test_a_build_that_would_use_todays_files_is_stopped(repo, write, monkeypatch, statement, said):
    root = Path.cwd()
    monkeypatch.setenv("PATH", str(root), prepend=os.pathsep)
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{root}/build", prepend=os.pathsep)
    outside = write("outside/main.c", f'#include "{root}/inc/sign.h"')
    write("outside/build.ninja", f"build main.o: compile {outside}")
    for name in ("inc/sign.h", "build.sh", "build/k.so"):
        repo(name, "")
    repo(".gitignore", "build/")
    statement = statement.format(root=root, outside=outside)
    repo("k.py", f"import ctypes\nfrom subprocess import run\n{statement}\n{PLUS}")
    commit()
    repo("build.sh", "# new").chmod(0o755)
    with pytest.raises(kl.UsageError, match=said):
        verdicts("k.py:op@HEAD")


@pytest.mark.parametrize("ends", [("", "@HEAD"), ("@HEAD", "")])
def test_two_versions_cannot_build_a_library_in_one_place(repo, tmp_path, require, ends):
    require(shutil.which("cc"), "cc")
    library = tmp_path / "k.so"
    build = f"import ctypes, os; os.system('cc -shared k.c -o {library}')"
    repo("k.py", f"{build}\nSIGN = ctypes.CDLL('{library}').sign()\nop = lambda a, b: a + SIGN * b")
    repo("k.c", "int sign(void) { return 1; }")
    commit()
    repo("k.c", "int sign(void) { return -1; }")
    with pytest.raises(kl.UsageError, match=r"both build .*k\.so"):
        verdicts(*(f"k.py:op{end}" for end in ends))


def test_an_installed_copy_of_the_repositorys_package_does_not_pass_for_the_old_one(
    repo, write, monkeypatch
):
    monkeypatch.syspath_prepend(write("site-packages/copied/__init__.py", MINUS).parents[1])
    repo("src/copied/__init__.py", PLUS)
    repo("k.py", "from copied import op")
    commit()
    repo("src/copied/__init__.py", MINUS)
    with pytest.raises(kl.UsageError, match=r"src/copied/__init__\.py has changed since HEAD"):
        verdicts("k.py:op@HEAD")
    write("site-packages/copied/__init__.py", f"{PLUS}")
    shutil.rmtree("../site-packages/copied/__pycache__", ignore_errors=True)
    assert verdicts("k.py:op@HEAD") == {"k.py:op@HEAD": "right"}


def test_a_variable_does_not_lead_to_todays_headers_beyond_a_partial_snapshot(repo, monkeypatch):
    repo("inc/sign.h", "1")
    repo("a/k.py", f"import os; os.stat(os.environ['CPATH'] + '/sign.h')\n{PLUS}")
    commit()
    monkeypatch.setattr(git_snapshots, "MOST_FILES", 1)
    monkeypatch.setenv("CPATH", os.path.abspath("inc"))
    with pytest.raises(kl.UsageError, match=r"No such file .*inc/sign\.h"):
        verdicts("a/k.py:op@HEAD")


def test_generated_constants_do_not_pass_for_the_old_ones(repo):
    repo(".gitignore", "signs.py\nlocal.py")
    repo("generate.py", "open('signs.py', 'w').write('SIGN = 1')")
    for name in ("signs", "local"):
        repo(f"{name}.py", "SIGN = 1")
        repo(f"by_{name}.py", f"from {name} import SIGN\nop = lambda a, b: a + SIGN * b")
    commit()
    repo("generate.py", "open('signs.py', 'w').write('SIGN = -1')")
    assert verdicts("by_local.py:op@HEAD") == {"by_local.py:op@HEAD": "right"}
    with pytest.raises(kl.UsageError, match=r"git ignores signs\.py.* from generate\.py"):
        verdicts("by_signs.py:op@HEAD")


def test_what_has_no_revision_gets_a_warning(repo, write, monkeypatch):
    monkeypatch.syspath_prepend(write("site-packages/copied/__init__.py", "").parents[1])
    repo("src/copied/__init__.py", "")
    repo(".gitignore", "_version.py")
    repo("pkg/__init__.py", "from . import _version")
    repo("pkg/_version.py", "")
    repo("pkg/k.py", f"import copied\n{PLUS}")
    commit()
    (run,) = kl.check("add", "pkg/k.py:op@HEAD", **SMALL).runs
    ignored, installed = run.warnings
    assert (run.verdict, ignored) == ("right", "git ignores pkg/_version.py, so it is today's.")
    assert "has copied, but it is imported as a library" in installed


NATIVE = """
#include <Python.h>
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "built"};
PyMODINIT_FUNC PyInit_built(void) { return PyModule_Create(&module); }
"""


@pytest.mark.parametrize(
    ("built", "edited", "is_refused"),
    [
        ("built.so", "csrc/kernel.cu", True),
        ("built.so", "setup.py", True),
        ("built.so", "generate.py", False),
        ("built.py", "generate.py", True),
        ("built.py", "README.md", False),
    ],
)
def test_todays_build_does_not_pass_for_an_old_one(built, edited, is_refused, repo, require):
    sources = ["csrc/kernel.cu", "setup.py", "generate.py", "README.md"]
    for name in sources:
        repo(name, "# old\n")
    repo(".gitignore", "built.*")
    repo("k.py", f"import built\n{PLUS}")
    commit()
    if built.endswith(".py"):
        repo(built, MINUS)
    else:
        words = [require(shutil.which("cc"), "cc"), "-shared", "-fPIC", "-o", built]
        subprocess.run([*words, "-I", get_path("include"), repo("built.c", NATIVE)], check=True)
    for name in sources:
        os.utime(name, (1, 1))  # A new time is no change.
    repo(edited, "# new\n")
    index = Path(".git/index").read_bytes()
    if is_refused:
        with pytest.raises(kl.UsageError, match=f"git ignores {built}.* from {edited}") as raised:
            kl.check("add", "k.py:op@HEAD", **SMALL)
        assert raised.value.cause == "revision"
    else:
        assert kl.check("add", "k.py:op@HEAD", **SMALL).ok
    assert Path(".git/index").read_bytes() == index


def test_it_is_a_baseline_and_its_again_line_outlasts_a_commit(repo, cli, monkeypatch):
    repo("sub/k.py", MINUS)
    wrong = commit()
    repo("sub/k.py", PLUS)
    commit()
    monkeypatch.chdir("sub")
    options = {**SMALL, "rounds": 2, "baseline": "k.py:op@HEAD"}
    today, old, base = kl.bench("add", "k.py:op", "k.py:op@HEAD~1", **options).runs
    assert (today.baseline, base.impl, old.verdict) == ("k.py:op@HEAD", "k.py:op@HEAD", "wrong")
    assert len(today.baseline_samples_us) == 2
    expecting = kl.Impl(lambda a, b: a + b, expect=kl.faster_than("k.py:op@main"))
    runs = kl.bench("add", expecting, rounds=2, **SMALL).runs
    assert [run.verdict for run in runs if run.impl == "k.py:op@main"] == ["right"]
    assert f" k.py:op@{wrong[:12]} " in old.again
    git("commit", "--allow-empty", "-m", "Another")
    assert cli(*shlex.split(old.again)[1:]).returncode == 1


def test_a_problems_own_implementation_has_revisions_and_may_have_an_at_sign(repo):
    text = """
        import kernellab as kl, helper
        impls = {"fast": helper.op, "tile@64": lambda a, b: a + b}
        add = kl.Problem(lambda a, b: a + b, "a:f32[n] b:f32[n] -> f32[n]", impls=impls)
        """
    repo("p.py", text)
    repo("config.yaml", "kernels: {add: {problem: p.py:add}}\nsass_analysis: {enabled: false}")
    repo("helper.py", PLUS)
    commit()
    repo("helper.py", MINUS)
    expected = {"fast": "wrong", "fast@main": "right", "tile@64": "right"}
    assert verdicts(*expected, problem="p.py:add") == expected
    assert kl.bench(None, "fast@main", rounds=2, **SMALL).runs[0].verdict == "right"
    with pytest.raises(kl.UsageError, match=r"has no commit 'mian'\. Did you mean 'main'"):
        verdicts("fast@mian", problem="p.py:add")


def test_in_the_calling_process_its_own_modules_are_hidden(repo, monkeypatch):
    repo("src/imported_here.py", PLUS)
    repo("bench/k.py", late("from imported_here import op"))
    commit()
    repo("src/imported_here.py", MINUS)
    monkeypatch.syspath_prepend(Path("src").absolute())
    todays, lock, here = importlib.import_module("imported_here"), threading.Lock(), Path.cwd()
    _, old = kl.check("add", lambda a, b: lock and a + b, "bench/k.py:op@HEAD", **SMALL).runs
    assert "calling process" in old.notes[0]
    assert (old.verdict, sys.modules.pop("imported_here"), Path.cwd()) == ("right", todays, here)


def test_a_cu_file_gets_the_headers_of_its_time(repo, require):
    require(nvrtc.identity(), "NVRTC")
    kernel = "(const float* a, const float* b, float* out) { out[0] = OP(a[0], b[0]); }"
    repo("k.cu", f'#include "inc/op.cuh"\n__global__ void add{kernel}\n')
    repo("inc/op.cuh", "#define OP(a, b) a + b\n")
    repo("k.py", 'import kernellab as kl\nadd = kl.Kernel("k.cu", grid="1", block="1")')
    commit()
    repo("inc/op.cuh", "#define OP(a, b) a * b\n")
    launch = {"grid": "1", "block": "1", "cases": "n=1"}
    built = kl.compile("add", "k.cu", "k.cu:add@HEAD", "k.py:add@HEAD", **launch)
    assert ["mul.f32" in binary.text("ptx") for binary in built.binaries] == [True, False, False]
    assert "--grid 1" in built.runs[1].again


def test_another_machine_is_sent_the_old_files(repo, monkeypatch, tmp_path):
    repo("src/gone/__init__.py", PLUS)
    repo("k.py", late("from gone import op"))
    repo("unrelated.py", "")
    commit()
    shutil.rmtree("src/gone")
    repo("k.py", MINUS)
    monkeypatch.syspath_prepend("src")
    ref = WorkItem("add", ["k.py:op@HEAD"], Options()).ref()
    sources = source_files_of(ref)
    assert sorted(path.read_text() for path in sources.files) == [late("from gone import op"), PLUS]
    assert len(upload_of(sources).unpack(tmp_path / "far").files) == 2


@pytest.mark.parametrize(
    ("text", "split"),
    [
        ("k.py:op", None),
        ("v@2/k.py:op", None),
        ("v@2/k.py:op@HEAD@{1}", ("v@2/k.py:op", "HEAD@{1}")),
        ("k@2.py:op@@", ("k@2.py:op", "@")),
        ("k.py:op@fix/k.py", ("k.py:op", "fix/k.py")),
        ("k.py:A.apply@main@{2024-01-01 10:00}", ("k.py:A.apply", "main@{2024-01-01 10:00}")),
        ("k.cu:space::add<float>@v1.0", ("k.cu:space::add<float>", "v1.0")),
        ("fast@origin/main", ("fast", "origin/main")),
    ],
)
def test_a_path_and_a_revision_may_both_hold_an_at_sign(text, split):
    assert split_revision(text) == split


def test_every_way_to_name_a_revision_and_a_file(repo, monkeypatch, tmp_path):
    repo("old/k.py", "first")
    os.symlink("old/k.py", "current.py")
    commit()
    git("tag", "-a", "v1", "-m", "A tag")
    git("update-ref", "refs/remotes/origin/main", "HEAD")
    shutil.rmtree("old")
    os.remove("current.py")
    repo("k.py", "second")
    os.symlink("k.py", "current.py")
    commit()
    for revision in ("HEAD~1", "HEAD@{1}", "v1", "origin/main", "@^"):
        assert old_text(f"old/k.py:op@{revision}") == "first"
    assert [old_text(f"current.py:op@{r}") for r in ("v1", ":/A mess")] == ["first", "second"]
    git("worktree", "add", tmp_path / "other", "v1")
    os.symlink(Path.cwd(), tmp_path / "link")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_DIR", ".git")  # As in a hook.
    assert (old_text("other/old/k.py:op@HEAD"), old_text("link/k.py:op@HEAD")) == (
        "first",
        "second",
    )


def test_a_submodule_is_as_it_was_too(repo, write, tmp_path):
    write("library/h.cuh", "first")
    git("init", at=tmp_path / "library")
    commit(tmp_path / "library")
    git("submodule", "add", tmp_path / "library", "third")
    repo("k.cu", "")
    commit()
    repo("third/h.cuh", "second")
    commit("third")
    [revision] = revisions_in("add", ["k.cu@HEAD"]).values()
    assert Path(revision.snapshot.folder, "third/h.cuh").read_text() == "first"


def test_snapshots_are_kept_share_files_and_are_bounded(repo, monkeypatch):
    def files(name):
        folder = Path(revisions_in("add", [name])[name].snapshot.folder)
        return {str(p.relative_to(folder)): p.stat().st_ino for p in folder.rglob("*.*")}

    for name in ("a/k.py", "a/same.py", "b/other.py"):
        repo(name, name)
    repo("a/weights.pt", "0" * 101)
    monkeypatch.setattr(git_snapshots, "MOST_FILE_BYTES", 100)
    for text in ("1", "2", "3"):
        repo("a/k.py", text)
        commit()
    first, second = files("a/k.py:op@HEAD~2"), files("a/k.py:op@HEAD~1")
    assert {name for name in first if first[name] == second[name]} == {"a/same.py", "b/other.py"}
    assert files("a/k.py:op@HEAD~2") == first
    monkeypatch.setattr(git_snapshots, "MOST_FILES", 3)
    assert files("a/k.py:op@HEAD").keys() == {"a/k.py", "a/same.py"}
    monkeypatch.setattr(git_snapshots, "_KEPT", 1)
    monkeypatch.setattr(git_snapshots, "_IN_USE_SECONDS", -1)
    assert files("b/other.py:op@HEAD").keys() == {"b/other.py"}
    assert len(list(Path(os.environ["KERNELLAB_CACHE"]).glob("revisions/*/*"))) == 1


def test_a_slip_says_what_to_write(repo, write):
    repo("old.py", PLUS)
    commit()
    git("mv", "old.py", "k.py")
    repo("new.py", "")
    write("outside.py", PLUS)
    slips = {
        "k.py:op@HEAD": r"It was old\.py then\. Name old\.py:op@HEAD",
        "new.py:op@HEAD": "Commit it",
        "odl.py:op@HEAD": r"Did you mean 'old\.py'",
        "../outside.py:op@HEAD": "is in no git repository",
        "old.py:op@--output=x": "'--output=x' is no revision",
        "old.py:op@": "'' is no revision",
        "old.py:op@HEAD~1": "has no commit 'HEAD~1'",
        "old.py:op@HEAD..HEAD": "has no commit",
        "old.py:op@HEAD^{tree}": "has no commit",
        "old.py@HEAD:op": r"Write old\.py:op@HEAD",
    }
    for name, words in slips.items():
        with pytest.raises(kl.UsageError, match=words):
            kl.check("add", name)
    with pytest.raises(kl.UsageError, match="is the problem"):
        kl.check("old.py:problem@HEAD")
