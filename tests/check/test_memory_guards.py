"""Real Triton kernels: compiled on a GPU, and interpreted on the CPU."""

import pytest
import torch

import kernellab as kl

KERNELS = """
    import torch, triton, triton.language as tl
    import kernellab as kl

    double = kl.Problem(lambda x: 2 * x, "x:f32[n] -> f32[n]")

    @triton.jit
    def kernel(x, out, loads, stores, ADDS: tl.constexpr):
        i = tl.program_id(0) * 128 + tl.arange(0, 128)
        value = 2 * tl.load(x + i, i < loads)
        if ADDS:
            value += tl.load(out + i, i < stores)
        tl.store(out + i, value, i < stores)

    def launch(x, out, loads=0, stores=0, adds=False):
        n = len(x)
        kernel[(triton.cdiv(n, 128),)](x, out, n + loads, n + stores, adds)
        return out

    def right(x, out): launch(x, out)
    def reads_on(x, out): launch(x, out, loads=1000)
    def writes_on(x, out): launch(x, out, stores=1)
    def writes_on_its_own(x): return launch(x, torch.empty_like(x), stores=1)
    def stops_short(x): return launch(x, torch.empty_like(x), stores=-1)
    def accumulates(x, out): launch(x, out, adds=True)

    @triton.jit
    def difference_kernel(x, out, n):
        i = tl.program_id(0) * 128 + tl.arange(0, 128)
        step = tl.load(x + i, i < n) - tl.load(x + i - 1, i < n, volatile=True)
        tl.store(out + i, tl.where(i > 0, step, 0.0), i < n)

    difference = kl.Problem(lambda x: x.diff(prepend=x[:1]), "x:f32[n] -> f32[n]")
    def reads_back(x, out): difference_kernel[(triton.cdiv(len(x), 128),)](x, out, len(x))
"""


@pytest.fixture(autouse=True)
def kernels(write):
    write("k.py", KERNELS)


@pytest.mark.parametrize(
    ("impl", "words"),
    [
        ("reads_on", "reads past the end of 'x'"),
        ("writes_on", "writes 1 element past the end of 'output'"),
        ("writes_on_its_own", "writes 1 element past the end of 'output'"),
        ("stops_short", "element 128: the last, partial tile of 128"),
        ("accumulates", "129 of 129 elements are off"),
    ],
)
def test_a_stray_access_is_named_and_the_next_kernel_is_right(impl, words, device):
    result = kl.check("k.py:double", f"k.py:{impl}", "k.py:right", cases={"n": 129}, device=device)
    assert [run.verdict for run in result.runs] == ["wrong", "right"], result
    assert words in result.runs[0].reason


def test_a_read_before_the_start_is_named(device):
    (run,) = kl.check("k.py:difference", "k.py:reads_back", cases={"n": 256}, device=device).runs
    assert (run.verdict, run.reason) == (
        "wrong",
        "It reads before the start of 'x'. Mask the access.",
    )


def test_assuming_contiguous_inputs_is_wrong_only_where_strided_ones_are_asked_for(device):
    layouts = ["contiguous", "strided", "misaligned"]
    result = kl.check("k.py:double", "k.py:right", cases={"n": 300}, layout=layouts, device=device)
    assert [(run.layout, run.verdict) for run in result.runs] == [
        ("contiguous", "right"),
        ("strided", "wrong"),
        ("misaligned", "right"),
    ]
    assert "--layout strided" in result.runs[1].again


def test_guards_keep_the_usual_alignment(device):
    def picky(x, out):
        usual = 256 if x.is_cuda else 64
        out.copy_(x if x.data_ptr() % usual == out.data_ptr() % usual == 0 else 0 * x)
        assert x.storage_offset() == 0

    problem = kl.Problem(torch.clone, "x:f16[n] -> f16[n]")
    assert kl.check(problem, picky, cases={"n": [1, 129]}, device=device).ok


@pytest.mark.gpu
def test_32_bit_offsets_fail_on_a_huge_case_and_the_run_goes_on(write):
    write(
        "huge.py",
        """
        import torch, triton, triton.language as tl

        @triton.jit
        def kernel(a, b, out, n):
            i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
            tl.store(out + i, tl.load(a + i, i < n) + tl.load(b + i, i < n), i < n)

        def add(a, b, out): kernel[(triton.cdiv(len(a), 1024),)](a, b, out, len(a))
        """,
    )
    result = kl.check("add", "huge.py:add", "triton", cases={"n": 1024}, huge=True, dtype="f16")
    verdicts = {(run.impl, run.case["n"]): run.verdict for run in result.runs}
    assert verdicts.pop(("huge.py:add", 2**31 + 4096)) in ("wrong", "crashed"), result
    assert list(verdicts.values()) == ["right"] * 3, result
