import os
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernellab as kl
from kernellab._files.writing import SHIPPED_ROOT
from kernellab._formats import claimed
from kernellab._frontends.cuda.building import build
from kernellab._jobs.records import ProblemRef
from kernellab._jobs.source_files import source_files_of
from kernellab._model.binary import TARGETS
from kernellab._model.options import Options
from kernellab._remote import upload
from kernellab._remote.upload import under, upload_of
from kernellab._session.items import WorkItem
from kernellab._toolchains import nvcc, programs


@pytest.fixture
def sent(tmp_path, tmp_path_factory):
    """The files that arrive for these arguments, relative to the current folder."""

    def sent(problem, *impls, send=()):
        root = tmp_path_factory.mktemp("far")
        item = claimed(WorkItem(problem, impls, Options()))
        upload_of(source_files_of(item.ref(), send, item.by_place, item.dependencies)).unpack(root)
        files = (path for path in root.rglob("*") if path.is_file())
        return {os.path.relpath(path, under(root, str(tmp_path))) for path in files}

    return sent


def test_a_file_brings_what_it_uses_and_nothing_else(write, sent, monkeypatch, tmp_path):
    used = {
        "work/k.py": """
            import json, torch, beside, onpath
            from pkg.inner import thing
            SOURCE = HERE / "csrc" / "k.cu"
            VARIANT = f"tile_{SIZE}.cuh"
            def lazily():
                import lazy
                return open("table.dat")
            if __name__ == "__main__":
                import plotting
        """,
        "work/beside.py": "",
        "work/lazy.py": "def broken(:",
        "work/table.dat": "",
        "work/tile_64.cuh": "",
        "work/pkg/__init__.py": "",
        "work/pkg/inner.py": "from . import sibling\nfrom .deep.er import x",
        "work/pkg/sibling.py": "",
        "work/pkg/deep/er.py": "",
        "work/csrc/k.cu": '\ufeff#include "../../include/a.h"\r\n#include <cuda.h>',
        "include/a.h": '#include "b.h"\n#include "a.h"',
        "include/b.h": "",
        "elsewhere/onpath.py": "",
    }
    unused = ["work/plotting.py", "work/other.py", "work/pkg/unused.py", "include/c.h", "notes.txt"]
    for name, text in {**used, **dict.fromkeys(unused, "")}.items():
        write(name, text)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "elsewhere")])
    assert sent("gemm", "work/k.py:fast", "triton") == set(used)


def test_a_folder_brings_what_its_format_reads_and_the_rest_when_it_is_sent(write, sent):
    used = ["task/exocc_a.py", "task/exocc_a.py.json", "task/bin/kernellab/exocc_a/lib1.so"]
    others = ["task/a.py", "task/kaggle.json", "task/in.pt", "task/run.log"]
    unused = ["task/.git/x.py", "task/env/pyvenv.cfg", "task/env/x.py", "task/outputs/x.json"]
    for name in (*used, *unused, *others):
        write(name, "")
    kl.Result([]).save("task/out.json")
    assert sent("task:first") == set(used)
    assert sent("gemm", send=["task"]) == {*used, *others}


def test_a_definition_brings_its_workloads_and_their_tensors(write, sent):
    used = {
        "set/definitions/gemm/a.json": "{}",
        "set/workloads/gemm/a.jsonl": '{"x": {"path": "./blob/gemm/a 1.safetensors"}}',
        "set/blob/gemm/a 1.safetensors": "",
    }
    for name, text in {**used, "set/workloads/gemm/b.jsonl": "", "set/blob/b.pt": ""}.items():
        write(name, text)
    assert sent("set/definitions/gemm/a.json") == set(used)


def test_a_project_brings_only_what_the_kernel_refers_to_and_says_so(write, sent, capsys):
    used = {
        "config.yaml": "kernels: {a: {}}  # The key is in kaggle.json",
        "kernels/a/__init__.py": "import common, importlib\n"
        "BACKENDS = {n: importlib.import_module(f'.{n}_a', __name__) for n in ['token']}",
        "kernels/a/token_a.py": "SOURCE = 'a.cu'",
        "kernels/a/a.cu": "",
        "common.py": "",
        "benchmarks/metrics.py": "",
    }
    unused = ["kaggle.json", "kernels/a/kaggle.json", "kernels/a/mine.py", "kernels/b/__init__.py"]
    for name, text in {**used, **dict.fromkeys(unused, "")}.items():
        write(name, text)
    assert sent("config.yaml:a") == set(used)
    said = capsys.readouterr().err
    assert said.startswith("Sending 6 files: ")
    assert all(name in said for name in used)


def test_what_may_be_private_is_kept_back_unless_it_is_named(write, sent, capsys, tmp_path):
    private = [".env.json", ".ssh/config.txt"]
    for name in private:
        write(name, "made up")
    write("plain.txt", "-----BEGIN OPENSSH " + "PRIVATE KEY-----")
    Path("link.txt").symlink_to(".ssh/config.txt")
    outside = write("outside.txt", "")
    write("tokenizer.json", "")
    write("k.py", repr([*private, "plain.txt", "link.txt", str(outside), "tokenizer.json"]))
    assert sent("k.py") == {"k.py", "tokenizer.json"}
    assert "Not sent, as it is hidden or holds a private key" in capsys.readouterr().err
    assert ".env.json" in sent("k.py", send=[".env.json"])


def test_cuda_that_was_built_here_serves_where_there_is_no_nvcc(
    write, require, monkeypatch, tmp_path
):
    require(nvcc.identity(), "nvcc")
    write("one.h", "#define ONE 1")
    source = write(
        "fill.cu",
        """
        #include "one.h"
        __global__ void ones(float* x) { *x = ONE; }
        void fill(float* x) { ones<<<1, 1>>>(x); }
        """,
    )
    here = build(source, "fill", TARGETS["sm_90"], as_kernel=False)
    upload_of(source_files_of(ProblemRef("add", ["fill.cu:fill"]))).unpack(root := tmp_path / "far")
    monkeypatch.setenv(SHIPPED_ROOT, str(root))
    monkeypatch.setattr(programs, "find_cuda_program", lambda name: None)
    assert build(under(root, str(source)), "fill", TARGETS["sm_90"], as_kernel=False) == here
    under(root, str(tmp_path / "one.h")).write_text("#define ONE 2")
    with pytest.raises(kl.Unsupported, match="needs nvcc"):
        build(under(root, str(source)), "fill", TARGETS["sm_90"], as_kernel=False)


def test_a_home_folder_and_too_much_are_refused(write, sent, monkeypatch, tmp_path):
    write("big.pt", "x" * 100)
    monkeypatch.setattr(upload, "MAX_BYTES", 99)
    with pytest.raises(kl.UsageError, match=r"the largest is big\.pt"):
        sent("gemm", send=["."])
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(kl.UsageError, match="whole home folder"):
        sent("gemm", send=["."])


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.lists(
        st.lists(st.sampled_from([*"a./*~:[\0\n\udc80é", ".cu", "-I"]), max_size=8).map("".join)
    )
)
def test_no_string_in_a_file_upsets_the_search(tmp_path_factory, texts):
    source = tmp_path_factory.mktemp("odd") / "a/b/c/d/k.py"
    source.parent.mkdir(parents=True)
    source.write_text(ascii(texts) + "".join(f"\n__import__({text!a})" for text in texts))
    assert source in source_files_of(ProblemRef(str(source), [])).files
