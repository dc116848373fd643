"""Crashed or unsupported: decided by an error's kind and moment, never by its words."""

import ast
from pathlib import Path

import msgspec
import pytest
import torch
import triton
import triton.language as tl

import kernellab as kl

ADD = kl.Problem(torch.add, "a:f32[n] b:f32[n] -> f32[n]")
LOADED_WORDS = [
    "x",
    "unsupported: n must be a multiple of 128, a power of two, and divisible",
    "CUDA error: an illegal memory access; no NVIDIA driver; is_cuda; pip install; allclose",
    "It does not compile. It refuses this case. It requires sm. no kernel image is available",
]


def outcomes(fn, **options):
    result = kl.check(ADD, fn, **options)
    return {(run.verdict, run.cause) for run in result.runs}, result.status


def on_tails(fail):
    def add(a, b):
        if len(a) % 128:
            fail(a, b)
        return a + b

    return add


def self_check(a, b):
    out, ref = a * b, a + b
    assert (out - ref).abs().max() < 1e-3


def late_refusal(a, b):
    a + b
    raise kl.Unsupported("not this size")


def prepared_refusal(a, b):
    torch.zeros_like(a).copy_(b.contiguous().half()[:1])
    assert len(a) % 128 == 0


RIGHT = ("right", None)
CRASHES = {
    "None + 1": lambda a, b: None + 1,
    "a self-check": self_check,
    "a refusal after computing": late_refusal,
    "torch's own 'not supported'": lambda a, b: (a > 0) - (b > 0),
    "a bad view": lambda a, b: a.view(-1, 128),
    "a built-in ValueError": lambda a, b: int("unsupported"),
    "a library's ValueError": lambda a, b: torch.nn.functional.dropout(a, 2),
}
REFUSALS = {
    "an assert after allocating and copying": prepared_refusal,
    "torch._check": lambda a, b: torch._check(False),
}


@pytest.mark.parametrize("name", CRASHES)
def test_a_bug_on_the_tail_is_a_crash(name, device):
    assert outcomes(on_tails(CRASHES[name]), device=device) == ({RIGHT, ("crashed", None)}, 1)


@pytest.mark.parametrize("name", REFUSALS)
def test_a_refusal_comes_before_any_computing(name, device):
    refused = ("unsupported", "refused")
    assert outcomes(on_tails(REFUSALS[name]), device=device) == ({RIGHT, refused}, 0)


def test_subtracting_bools_is_a_crash_whichever_error_torch_raises():
    class AsInNewerTorch(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            if func is torch.neg:
                raise NotImplementedError
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args)

    def negating(dtype):
        return lambda a, b: torch.neg(torch.empty(1, dtype=dtype).as_subclass(AsInNewerTorch))

    assert outcomes(negating(torch.bool), cases="n=8") == ({("crashed", None)}, 1)
    assert outcomes(negating(torch.int8), cases="n=8") == ({("unsupported", "device-limit")}, 3)


def test_a_bug_behind_a_check_for_cuda_is_a_crash():
    def add(a, b):
        assert a.is_cuda
        return None + 1

    assert outcomes(add, cases="n=8", device="cpu") == ({("crashed", None)}, 1)


def test_an_assert_on_later_inputs_is_a_crash():
    calls = []

    def add(a, b):
        calls.append(0)
        assert len(calls) < 3
        return a + b

    assert outcomes(add, cases="n=8") == ({("crashed", None)}, 1)


@triton.jit
def whole(A, B, C, N: tl.constexpr, FAULT: tl.constexpr):
    tl.static_assert(N != 48)
    i = tl.arange(0, N)
    if FAULT and N == 1:
        i = tl.arange(0, 2) + tl.arange(0, 4)
    tl.store(C + i, tl.load(A + i) + tl.load(B + i))


@pytest.mark.parametrize("fault", [False, True])
def test_only_tritons_own_limits_refuse_a_size(fault, device):
    def add(a, b):
        c = torch.empty_like(a)
        whole[(1,)](a, b, c, len(a), fault)
        return c

    found, status = outcomes(add, device=device)
    assert found == {RIGHT, ("unsupported", "refused"), *[("crashed", None)] * fault}
    assert status == fault
    assert outcomes(add, cases="n=48", device=device) == ({("unsupported", "refused")}, 3)


@pytest.mark.parametrize(
    ("kind", "chosen", "named"),
    [
        (AssertionError, "unsupported", "unsupported"),
        (NotImplementedError, "unsupported", "unsupported"),
        (kl.Unsupported, "unsupported", "unsupported"),
        (ValueError, "unsupported", "crashed"),
        (RuntimeError, "unsupported", "crashed"),
        (TypeError, "crashed", "crashed"),
        (KeyError, "crashed", "crashed"),
    ],
)
def test_no_verdict_depends_on_an_errors_words(kind, chosen, named):
    def raising(message):
        def add(a, b):
            if len(a) == 31:
                raise kind(message)
            return a + b

        return add

    impls = {str(index): raising(message) for index, message in enumerate(LOADED_WORDS)}
    for cases, verdict in ((None, chosen), ("n=31", named)):
        runs = [run for run in kl.check(ADD, impls, cases=cases).runs if run.case["n"] == 31]
        assert [run.verdict for run in runs] == [verdict] * len(impls)
        assert len({run.cause for run in runs}) == 1


def test_no_status_depends_on_a_results_words():
    def refuses(a, b):
        raise NotImplementedError

    for impl in (torch.add, torch.sub, refuses):
        result = kl.check(ADD, impl, cases="n=8")
        for words in LOADED_WORDS:
            texts = {"reason": words, "again": words, "notes": [words], "warnings": [words]}
            other = kl.Result([msgspec.structs.replace(run, **texts) for run in result.runs])
            assert other.status == result.status
            assert kl.compare(other, other).status == kl.compare(result, result).status


def _is_message(node):
    names = {n.id for n in ast.walk(node) if isinstance(n, ast.Name)}
    fields = {n.attr for n in ast.walk(node) if isinstance(n, ast.Attribute)}
    is_text = isinstance(node, ast.Call) and ast.unparse(node).startswith("str(")
    return (is_text and names & {"error", "failure", "wrong"}) or fields & {"reason", "again"}


def test_the_source_searches_no_reason_and_no_error_for_words():
    found = set()
    for path in Path(kl.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            searched = []
            if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.In | ast.NotIn):
                searched = node.comparators
            elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
                if node.func.attr in ("search", "match", "fullmatch", "findall"):
                    searched = node.args
                elif node.func.attr in ("startswith", "endswith"):
                    searched = [node.func.value]
            if any(map(_is_message, searched)):
                found.add(path.name)
    # Two choose a hint by the text of Ray and of PyYAML. Two read a compiler's log for a header.
    assert found == {"ray_cluster.py", "document.py", "building.py", "embedded.py"}


def test_a_misspelt_import_in_a_backend_is_a_crash(write):
    back_end = """
        import torch
        {}

        class Add:
            def create_inputs(self, size):
                return torch.randn(size), torch.randn(size)

            def reference(self, a, b):
                return a + b

            __call__ = reference
    """
    lines = {"good": "", "typo": "from triton.language import lod", "absent": "import not_here"}
    for name, line in lines.items():
        write(f"kernels/add/{name}.py", back_end.format(line))
    imports = "".join(f"from .{name} import Add as {name}\n" for name in lines)
    write(
        "kernels/add/__init__.py", imports + "BACKENDS = dict(good=good, typo=typo, absent=absent)"
    )
    write("config.yaml", "tests: {sizes: [64]}\nsass_analysis: {enabled: false}")
    assert [(run.verdict, run.cause) for run in kl.check(device="cpu").runs] == [
        RIGHT,
        ("crashed", None),
        ("unsupported", "not-installed"),
    ]
    assert kl.check(backends="good,absent", device="cpu").status == 3
    write("config.yaml", "tests: {sizes: [64], backends: [good, absent]}")
    assert kl.check(device="cpu").status == 3


def test_the_real_compiler_refuses_the_sizes_that_the_interpreter_refuses(write):
    write(
        "k.py",
        """
        import triton, triton.language as tl

        @triton.jit
        def whole(C, N: tl.constexpr):
            tl.static_assert(N != 48)
            tl.store(C + tl.arange(0, N) + (tl.arange(0, 2) if N == 64 else 0), 0.0)

        def add(a, b, c):
            whole[(1,)](c, len(a))
        """,
    )
    runs = kl.compile("add", "k.py:add", cases="n=32,48,64", target=80).runs
    assert [run.verdict for run in runs] == ["compiled", "unsupported", "crashed"]


def test_a_host_function_that_raises_for_want_of_a_gpu_has_not_crashed():
    def on_a_gpu(a, b):
        if a.device.type != "cuda":
            raise ValueError("Move it.")
        return a + b

    result = kl.check("add", on_a_gpu, cases="n=8", device="cpu")
    assert (result.runs[0].verdict, result.status) == ("unsupported", 3)
