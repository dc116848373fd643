import pytest
import torch

import kernellab as kl
from kernellab._jobs.expectations import judge_speed
from kernellab._model.run import Interval

HOLD = [
    ("sound", kl.has("tensor_cores")),
    ("sound", kl.has("async_loads")),
    ("sound", kl.lacks("block_loads")),
    ("sound", kl.lacks("spills")),
    ("spilling", kl.has("spills")),
    ("scalar", kl.lacks("tensor_cores")),
    ("aligned", kl.has(r"tt\.load", stage="ttir", count=2)),
    ("aligned", kl.has(r"sizePerThread = \[8\]", stage="TTGIR")),
    ("aligned", kl.has("fadd", stage="LLVM IR")),
    ("aligned", kl.has(r"ld\.global\.v4", stage="ptx", count=(2, 3))),
    ("aligned", kl.has(r"LDG\.E\.128", stage="sass", count=2, kernel="add")),
    ("aligned", kl.in_order("LDG", "LDG", "STG", stage="sass")),
    ("aligned", kl.at_most(registers=32, shared_bytes=0)),
    *(("aligned", kl.lacks("specimens", stage=s)) for s in ("ttir", "llir", "ptx", "sass")),
]
MISS = [
    ("scalar", kl.has("tensor_cores"), r"It has none(.|\n)*> \w+ +[FH]FMA.* specimens.py:\d+"),
    ("sound", kl.has("block_loads"), r"> \w+ .*LDGSTS"),
    ("spilling", kl.lacks("spills"), r"> \w+ +LDL"),
    ("unaligned", kl.has(r"LDG\.E\.128", stage="sass"), r"> \w+ .*LDG\.E\.U16"),
    ("aligned", kl.has(r"tt\.load", stage="ttir", count=3), r"It has 2(.|\n)*> +\d+ .*tt.load"),
    ("aligned", kl.in_order("STG", "LDG", stage="sass"), "No 'LDG' follows 'STG'"),
    ("aligned", kl.in_order("LDG", "LDG", "LDG", stage="sass"), "No 'LDG' follows 'LDG'"),
    ("aligned", kl.in_order("LDG", "HMMA", stage="sass"), "It has no 'HMMA'"),
    ("spilling", kl.at_most(registers=128), "product uses 255 registers"),
    ("sound", kl.at_most(shared_bytes=1024), "product uses .* shared bytes"),
    ("aligned", kl.lacks("OpLoad", stage="SPIR-V"), "has no stage spv"),
    ("aligned", kl.lacks("spills", kernel="other"), "no such kernel"),
]


@pytest.mark.parametrize(("name", "expectation"), HOLD, ids=str)
def test_what_the_code_has_holds(built, name, expectation):
    kl.assert_code(built[name], expectation)


@pytest.mark.parametrize(("name", "expectation", "shown"), MISS, ids=range(len(MISS)))
def test_a_miss_shows_the_nearby_code(built, name, expectation, shown):
    with pytest.raises(AssertionError, match=shown):
        kl.assert_code(built[name], expectation)


def test_files_of_one_name_are_the_stages_of_a_kernel(built, tmp_path):
    for stage in ("ttir", "llir"):
        (tmp_path / f"product.{stage}").write_bytes(built["sound"].stages[stage])
    (tmp_path / "product.ptx").write_bytes(b"")
    kl.assert_code(tmp_path, kl.has(r"tt\.dot", stage="ttir"))
    for unknown in (kl.lacks("spills"), kl.lacks("tensor_cores"), kl.lacks("mma", stage="ptx")):
        with pytest.raises(AssertionError, match=r"(No|no) stage"):
            kl.assert_code(tmp_path, unknown)
    (tmp_path / "product.cubin").write_bytes(built["sound"].stages["cubin"])
    kl.assert_code(tmp_path, kl.lacks("spills"), kl.has("tensor_cores"), kl.at_most(registers=255))


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (lambda: kl.has("tensor_core"), "Did you mean 'tensor_cores'"),
        (lambda: kl.has("x", stage="ttgr"), "Did you mean 'ttgir'"),
        (lambda: kl.has("(", stage="ptx"), "no regular expression"),
        (lambda: kl.lacks("", stage="ptx"), "no pattern"),
        (lambda: kl.has("spills", count=(0, None)), "any code or for none"),
        (lambda: kl.has("spills", count=-1), "whole number"),
        (lambda: kl.in_order("x", stage="ptx"), "two patterns"),
        (lambda: kl.at_most(), "needs a limit"),
        (lambda: kl.faster_than("torch", by=float("nan")), "factor above 0"),
        (lambda: kl.Impl(abs, expect="tensor_cores"), "no expectation"),
        (lambda: kl.assert_code([]), "at least one"),
    ],
)
def test_a_bad_expectation_is_refused_where_it_is_written(state, message):
    with pytest.raises(kl.UsageError, match=message):
        state()


def test_compile_judges_each_target_and_exits_with_1(cli, write, require_triton):
    require_triton((3, 5), "compiling for AMD GPUs")
    write(
        "mine.py",
        """\
        import kernellab as kl
        from kernellab.kernels.gemm.with_triton import matmul

        expect = [kl.has("tensor_cores"), kl.lacks("spills"), kl.has("block_loads", when="sm > 0")]
        mine = kl.Impl(matmul, expect=[*expect, kl.faster_than("torch")])
        """,
    )
    options = ["--target", "sm_80,sm_90,gfx942", "--json", "out.json"]
    done = cli("compile", "gemm", "mine.py:mine", *options)
    states = {
        run.device: {outcome.expected: outcome.state for outcome in run.expectations}
        for run in kl.load("out.json").runs
    }
    loads = {target: own.pop("has block_loads when sm > 0") for target, own in states.items()}
    assert loads == {"sm_80": "missed", "sm_90": "held", "gfx942": "skipped"}
    assert all(sorted(own.values()) == ["held", "held", "skipped"] for own in states.values())
    assert done.returncode == kl.load("out.json").status == 1
    assert "Expected: it has block_loads when sm > 0." in done.stdout
    assert "`bench` judges speed" in done.stdout


def test_one_kernel_with_a_pass_off_and_on_is_two_binaries(write, specimens):
    write(
        "fusing.py",
        """\
        import torch, triton, triton.language as tl
        import kernellab as kl

        @triton.jit
        def kernel(x, out):
            at = tl.arange(0, 128)
            tl.store(out + at, tl.load(x + at) * 3 + 1)

        def affine(x):
            kernel[(1,)](x, out := torch.empty_like(x))
            return out

        def with_fusion(switch, expected):
            return kl.Impl(affine, env={"TRITON_DEFAULT_FP_FUSION": switch}, expect=expected)

        impls = {
            "off": with_fusion("0", kl.lacks("FFMA", stage="sass")),
            "on": with_fusion("1", kl.has("FFMA", stage="sass")),
        }
        PROBLEM = kl.Problem(lambda x: x * 3 + 1, "x:f32[128] -> f32[128]", impls=impls)
        """,
    )
    results = [kl.compile("fusing.py", target="sm_90")]
    results += [kl.check("fusing.py")] if torch.cuda.is_available() else []
    for result in results:
        assert [run.expectations[0].state for run in result.runs] == ["held", "held"], result


@pytest.mark.parametrize(
    ("interval", "state"),
    [((1.3, 1.21, 1.4), "held"), ((1.3, 1.19, 1.4), "missed"), ((1.1, 1.0, 1.15), "missed")],
)
def test_speed_is_judged_by_the_whole_interval(interval, state):
    assert judge_speed(kl.faster_than("other", by=1.2), Interval(*interval)).state == state


def test_bench_times_the_rival_and_judges_speed(spend):
    def dawdle(a, b):
        spend(1000)
        return a + b

    def wrong(a, b):
        return a - b

    quick = kl.Impl(lambda a, b: a + b, name="quick", expect=kl.faster_than(dawdle, by=2))
    slow = kl.Impl(dawdle, name="slow", expect=kl.faster_than("torch", by=0.5))
    alone = kl.Impl(lambda a, b: a + b, name="alone", expect=kl.faster_than(wrong, by=0.01))
    options = {"cases": {"n": 64}, "device": "cpu", "rounds": 8}
    assert kl.bench("add", quick, **options).ok
    result = kl.bench("add", slow, alone, **options)
    states = {run.impl: run.expectations[0].state for run in result.runs if run.expectations}
    assert (states, result.status) == ({"slow": "missed", "alone": "missed"}, 1)
    checked = kl.check("add", quick, cases={"n": 64}, device="cpu")
    assert [(run.impl, run.expectations[0].state) for run in checked.runs] == [("quick", "skipped")]


def test_a_condition_on_an_unknown_name_is_refused():
    impl = kl.Impl(torch.add, expect=kl.has("spills", when="smm > 80"))
    with pytest.raises(kl.UsageError, match="smm"):
        kl.check("add", impl, device="cpu")


@pytest.mark.parametrize(("expect", "status"), [("kl.lacks('spills')", 3), ("None", 0)])
def test_code_that_cannot_be_read_does_not_meet_an_expectation(write, expect, status):
    write(
        "k.py",
        f"""
        import kernellab as kl
        from kernellab._jobs import extras

        def unreadable(*_): raise kl.Unsupported("There is no disassembler.")
        extras.needs_its_code, extras.with_code_read = lambda *_: True, unreadable  # As on a GPU.
        add = kl.Impl(lambda a, b: a + b, expect={expect})
        """,
    )
    result = kl.check("add", "k.py:add", cases="n=8", device="cpu")
    assert (result.status, "could not be read" in result.runs[0].warnings[0]) == (status, True)
