import importlib.util
import re
from pathlib import Path

import pytest

import kernellab as kl

pytestmark = pytest.mark.usefixtures("shared_builds")

KERNEL = """\
    import torch, triton, triton.language as tl

    @triton.jit{}
    def kernel(a, b, out):
        at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
        tl.store(out + at, tl.load(a + at) + tl.load(b + at))

    def add(a, b):
        kernel[(len(a) // 1024,)](a, b, out := torch.empty_like(a))
        return out
"""


def test_triton_and_cutile_are_compared_with_no_gpu(cli, require):
    require(importlib.util.find_spec("cuda.tile"), "cuTile")
    done = cli("diff", "gemm", "triton", "cutile", "--target", "sm_100")
    assert done.returncode == 0, done
    assert done.stdout.startswith("triton and cutile: the code differs.")
    rows = {line.split("  ")[0]: line for line in done.stdout.splitlines()}
    assert rows["matrix instructions"].count("UTCHMMA") == 2
    assert rows["TMA"].count("UTMALDG") == 2
    assert rows["occupancy"].count("%") == 2
    assert "with_triton.py" in rows["innermost loop 1"]
    table = done.stdout[done.stdout.index("─") :]
    assert max(map(len, table.splitlines())) <= 100


def test_a_stored_folder_is_a_baseline(cli, write, require_triton):
    require_triton((3, 5), "compiling for AMD GPUs")

    def compiled(folder, decoration, target="sm_90,gfx942"):
        write("mine.py", KERNEL.format(decoration))
        options = ["--case", "n=4096", "--target", target, "--out", folder]
        assert cli("compile", "add", "mine.py:add", *options).returncode == 0

    compiled("old", "")
    compiled("moved", "\n")
    same = cli("diff", "old", "moved", "--exit-code")
    assert (same.returncode, same.stdout) == (0, "old and moved: no difference in 2 kernels.\n")

    compiled("new", '(do_not_specialize_on_alignment=["a", "b"])')
    assert cli("diff", "old", "new").returncode == 0
    lost = cli("diff", "old", "new", "--exit-code")
    assert lost.returncode == 1
    assert "2 of 2 kernels" in lost.stdout
    assert "not known to be aligned (a, b)" in lost.stdout.splitlines()[1]

    compiled("fewer", "", target="sm_90")
    fewer = cli("diff", "old", "fewer", "--exit-code")
    assert fewer.returncode == 1
    assert "Only old has add mine.py:add n=4096 f32 on gfx942" in fewer.stdout


def test_a_project_compares_its_pairs_and_takes_the_flags(cli, write, require):
    require(importlib.util.find_spec("cuda.tile"), "cuTile")
    write(
        "config.yaml",
        """\
        hardware: {hardware_mode: compile_only, target_sm: 100}
        benchmarks: {sizes: [65536]}
        sass_analysis: {compare_pairs: [[triton, cutile]]}
        kernels: {add: {}}
        """,
    )

    def reports():
        return sorted(Path("outputs").glob("sass_comparison_*.txt"))

    extracted = cli("diff", "--extract-only", "--backends", "triton", "--verbose")
    assert extracted.returncode == 0, extracted
    assert re.search(r"add triton n=65536 on sm_100: \d+ lines of SASS", extracted.stdout)
    assert Path("outputs/triton/add_sm100.sass").is_file()
    assert not reports()
    assert cli("diff").stdout.startswith("triton and cutile: the code differs.")
    assert cli("diff", "--backends", "cuda", "triton", "--exit-code").returncode == 1
    heads = [path.read_text().partition(":")[0] for path in reports()]
    assert heads == ["cuda and triton", "triton and cutile"]


def test_a_kernel_that_does_not_compile_is_never_the_same(cli, write):
    write("mine.py", KERNEL.format("").replace("tl.load(b", "tl.lode(b"))
    done = cli("diff", "add", "mine.py:add", "mine.py:add", "--target", "sm_90")
    assert done.returncode == 1
    assert "nothing could be compared" in done.stdout
    assert "lode" in done.stdout


def test_a_long_listing_is_cut_unless_it_is_asked_for(built, cli, tmp_path):
    paths = [tmp_path / f"{name}.cubin" for name in ("sound", "spilling")]
    for path in paths:
        path.write_bytes(built[path.stem].stages["cubin"])
    short, whole = (cli("diff", *paths, *flag).stdout for flag in ([], ["--verbose"]))
    assert len(short.splitlines()) < 100 < 1000 < len(whole.splitlines())
    assert short.endswith("--verbose shows them all.\n")
    found = kl.diff(*paths)
    found.save(tmp_path / "report.txt")
    assert (tmp_path / "report.txt").read_text().startswith(whole)
    with pytest.raises(TypeError, match="same"):
        bool(found)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda cubin: cubin[: len(cubin) // 2], "bad.cubin is cut off"),
        (lambda cubin: b"", "bad.cubin is no cubin"),
        (lambda cubin: b".version 8.0\n.target sm_90\n", "bad.cubin is no cubin"),
        (lambda cubin: b"\x50\xed\x55\xba" + cubin, "bad.cubin is a fat binary"),
        (lambda cubin: cubin[:18] + b"\x3e\0" + cubin[20:], "for another processor"),
        (lambda cubin: cubin[:48] + b"\x07" * 4 + cubin[52:], "cannot be read by nvdisasm"),
    ],
)
def test_a_cut_off_or_foreign_file_gets_a_clear_error(built, cli, write, spoil, message):
    write("good.cubin", "").write_bytes(cubin := built["aligned"].stages["cubin"])
    write("bad.cubin", "").write_bytes(spoil(cubin))
    done = cli("diff", "good.cubin", "bad.cubin")
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["triton", "cutile"], "name their problem before them"),
        (["gemm", "a", "b", "c"], "diff takes a problem and two implementations"),
        (["gemm"], "Name two implementations"),
        (["gemm", "--backends", "triton"], "Name two backends"),
        ([], "config.yaml"),
        ([".", "."], "manifest.json"),
        (["a.cubin", "b.cubin", "--target", "sm_90"], "compiled already"),
    ],
)
def test_a_bad_call_says_what_to_do(cli, write, arguments, message):
    done = cli("diff", *arguments)
    assert done.returncode == 2
    assert message in done.stderr


@pytest.mark.gpu
def test_triton_is_compared_with_the_kernel_of_cublas(cli):
    done = cli("diff", "gemm", "triton", "cublas", "--case", "m=n=k=4096")
    assert done.returncode == 0, done
    [row] = [line for line in done.stdout.splitlines() if line.startswith("matrix instructions")]
    assert row.count("MMA") >= 2
