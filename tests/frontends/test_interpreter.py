"""With no GPU, ordinary Triton gets the verdict that a GPU would give, or is refused by name."""

import json
import os
import re
from pathlib import Path

import pytest
import torch

import kernellab as kl

AS_ON_A_GPU = Path(__file__).with_name("as_on_a_gpu.py")
CHECKS = re.findall(r"^def (check_\w+)", AS_ON_A_GPU.read_text(), re.MULTILINE)

MINE = """
    import torch, triton, triton.language as tl, kernellab as kl
    from triton.language.extra import libdevice
    from triton.language.extra.libdevice import rsqrt

    GPU = torch.cuda.get_device_name(0), torch.cuda.get_device_capability()
    problem = kl.Problem(lambda x: 2 * x, "x:T[n] -> T[n]", cases={"n": 5})

    @triton.jit
    def kernel(X, Out, n, s, twice: tl.constexpr):
        i = tl.arange(0, 8)
        tl.store(Out + i, twice(tl.load(X + i, i < n), s), i < n)

    def using(twice, s=2.0):
        def host(x):
            out = torch.empty_like(x)
            kernel[(1,)](x, out, len(x), s, twice)
            return out
        return host

    @using
    @triton.jit
    def by_rsqrt(x, s):
        return x * rsqrt(1 / (s * s))

    @using
    @triton.jit
    def by_method(x, s):
        return x.to(tl.float32) * s.to(tl.float32)

    @using
    @triton.jit
    def thrice(x, s):
        return x.to(tl.float32) * 3

    class Twice(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: by_method(x))

        @staticmethod
        def backward(ctx, gradient):
            assert torch.cuda.is_available() and gradient.is_cuda
            return by_method(gradient) + torch.zeros(1, dtype=gradient.dtype, device="cuda")

    def with_backward(x): return Twice.apply(x)

    def by_device_type(x):
        assert x.device.type == "cuda", "x must be on a GPU"
        return by_method(x)

    calls = []
    def crashes_once(x):
        calls.append(out := by_method(x))
        return out if len(calls) > 1 else calls[7]

    @using
    @triton.jit
    def assembly(x, s):
        return tl.inline_asm_elementwise("add.f32 $0, $1, $1;", "=r,r", [x], tl.float32, True, 1)

    @using
    @triton.jit
    def directed(x, s):
        return libdevice.mul_rz(x, s)

    @using
    @triton.jit
    def scaled(x, s):
        zeros = tl.zeros([32, 32], tl.bfloat16)
        return x + tl.sum(tl.dot_scaled(zeros, None, "bf16", zeros, None, "bf16"))

    @using
    @triton.jit
    def of_amd(x, s):
        return x + tl.zeros([8], tl.float8e4b8).to(tl.float32)

    BY_DEVICE = [by_method for _ in range(torch.cuda.device_count())]
    def by_device(x): return BY_DEVICE[torch.cuda.current_device()](x)

    def by_memory(x):
        return by_method(x[: torch.cuda.get_device_properties(0).total_memory])

    def registers(x):
        return kernel.warmup(x, x, 5, 2.0, None, grid=(1,)).n_regs

    @using
    @triton.jit
    def misspelt(x, s):
        return libdevice.tanh(x) * nowhere

    @using
    @triton.jit
    def in_the_library(x, s):
        return tl.sum(x, 3)

    @using
    @triton.jit
    def wrong_type(x, s):
        return libdevice.tanh(x.to(tl.bfloat16))

    @using
    @triton.jit
    def branches(x, s):
        if x > 0:
            x = 2 * x
        return x

    @triton.jit
    def widened(x, s):
        return x * (s.to(tl.int64) + 1)

    specialized = using(widened, 1)
"""


@pytest.fixture
def check(write):
    write("mine.py", MINE)

    def check(*names, **options):
        impls = [f"mine.py:{name}" for name in names]
        return kl.check("mine.py:problem", *impls, cases="n=5", device="cpu", **options).runs

    return check


def assert_as_on_a_gpu(done):
    assert done.returncode == 0, done.stderr
    failures = json.loads(done.stdout.splitlines()[-1])
    assert list(failures) == CHECKS
    assert not any(failures.values()), "\n".join(filter(None, failures.values()))


def test_it_computes_what_a_gpu_computes(device, python):
    assert_as_on_a_gpu(python(AS_ON_A_GPU, device))


NAMES = """
import triton
from kernellab._libraries import Name, triton as names

for member in vars(names).values():
    for name in member if isinstance(member, list) else [member]:
        isinstance(name, Name) and name.exists()
print(triton.__version__, names.TRITON.known)
"""


@pytest.mark.parametrize("end", [0, -1], ids=["oldest", "newest"])
def test_so_does_each_end_of_the_supported_releases(end, python, require, monkeypatch):
    home = Path(require(os.environ.get("KERNELLAB_TRITONS"), "other releases of Triton"))
    monkeypatch.setenv("PYTHONPATH", str(sorted(home.glob("3.*"))[end]), prepend=os.pathsep)
    done = python("-c", NAMES)
    assert done.returncode == 0, done.stderr
    version, *known = done.stdout.split()
    assert version.startswith(f"{known[end]}.")
    assert_as_on_a_gpu(python(AS_ON_A_GPU, "cpu"))


def test_libdevice_and_methods_of_scalars_get_a_verdict_in_bf16(check):
    runs = check("by_rsqrt", "by_method", "thrice", dtype="bf16")
    assert [(run.verdict, run.interpreted) for run in runs] == [
        ("right", True),
        ("right", True),
        ("wrong", True),
    ]


def test_fp8_gets_a_verdict(write):
    write(
        "fp8.py",
        MINE.replace("lambda x: 2 * x", "lambda x: 2 * x.float()")
        .replace("x:T[n] -> T[n]", "x:T[n] -> f32[n]")
        .replace("empty_like(x)", "empty_like(x, dtype=torch.float32)"),
    )
    impls = "fp8.py:by_method", "fp8.py:thrice"
    result = kl.check("fp8.py:problem", *impls, cases="n=5", dtype="f8e4m3", device="cpu")
    assert [run.verdict for run in result.runs] == ["right", "wrong"]


def test_a_backward_pass_may_ask_for_cuda(check):
    (run,) = check("with_backward", backward=True)
    assert (run.verdict, run.interpreted) == ("right", True), run.reason


def test_only_users_of_triton_count_a_gpu(check, write):
    write("plain.py", "import torch\ndef twice(x): return (2 + torch.cuda.device_count()) * x")
    (run,) = check("by_device")
    assert run.verdict == "right", run.reason
    result = kl.check("mine.py:problem", "plain.py:twice", cases="n=5", device="cpu")
    assert result.ok or torch.cuda.device_count()


def test_a_property_that_only_a_gpu_has_is_not_the_kernels_fault(check):
    (run,) = check("by_memory")
    assert (run.verdict, run.cause) == ("unsupported", "needs-gpu"), run.reason
    assert "total_memory" in run.reason


def test_what_was_only_compiled_shows_the_assertion_that_refused(check):
    (run,) = check("by_device_type")
    assert run.verdict == "compiled", run.reason
    (note,) = run.notes
    assert "AssertionError: x must be on a GPU" in note
    assert re.search(r"mine\.py:\d+: assert x\.device\.type", note)


def test_the_fake_gpu_hides_no_crash(check):
    (run,) = check("crashes_once")
    assert (run.verdict, "IndexError" in run.reason) == ("crashed", True)


def test_a_gap_in_the_interpreter_is_unsupported_by_name(check):
    named = {
        "assembly": "inline assembly",
        "directed": "__nv_fmul_rz",
        "scaled": "dot_scaled",
        "of_amd": "fp8e4b8",
        "registers": "n_regs",
    }
    for run, name in zip(check(*named), named.values(), strict=True):
        assert (run.verdict, run.cause) == ("unsupported", "interpreter"), run.reason
        assert name in run.reason


def test_a_kernels_own_error_shows_its_line(check):
    lines = {
        "misspelt": "return libdevice.tanh(x) * nowhere",
        "in_the_library": "return tl.sum(x, 3)",
        "wrong_type": "return libdevice.tanh(x.to(tl.bfloat16))",
        "branches": "if x > 0:",
        "specialized": "return x * (s.to(tl.int64) + 1)",
    }
    source = [line.strip() for line in MINE.splitlines()]
    for run, line in zip(check(*lines), lines.values(), strict=True):
        assert run.verdict == "crashed", run.reason
        assert f"at mine.py:{source.index(line) + 1}: {line}" in run.reason


def test_the_line_is_shown_in_an_installed_library_too(write):
    write("site-packages/theirs.py", MINE)
    write("calls.py", "import sys; sys.path.append('site-packages')\nfrom theirs import *")
    (run,) = kl.check("calls.py:problem", "calls.py:misspelt", cases="n=5", device="cpu").runs
    assert re.search(r"theirs\.py:\d+: return libdevice", run.reason)
