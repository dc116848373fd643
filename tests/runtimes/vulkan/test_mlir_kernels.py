import itertools
import random
import re
from pathlib import Path

import pytest
import torch

import kernellab as kl
from kernellab._binaries.bindings import GUARANTEED
from kernellab._binaries.launch_log import CompileError
from kernellab._frontends.mlir import generic
from kernellab._runtimes import queues

pytestmark = pytest.mark.usefixtures("shared_builds")

EXAMPLES = Path(__file__).parents[3] / "examples" / "vulkan"
VECTOR = "memref<128xf32>"
# The kernel's names and the host's tell nothing of which is which.
ROLES = {"p": ("%u", VECTOR), "q": ("%v", VECTOR), "s": ("%half", "f32"), "r": ("%w", VECTOR)}


def lopsided(order="pqsr", slots=None, host=True):
    """r = p - s * q * q, which no exchange of its arguments leaves the same."""
    marks = {
        name: f"{{spirv.interface_var_abi = #spirv.interface_var_abi<{slot}"
        + (", StorageBuffer>}" if name == "s" else ">}")
        for name, slot in (slots or {}).items()
    }
    parameters = ", ".join(f"%{name}: {ROLES[name][1]} {marks.get(name, '')}" for name in order)
    launch = f"""
      func.func @main(%u: {VECTOR}, %v: {VECTOR}, %w: {VECTOR}) {{
        %half = arith.constant 0.5 : f32
        %c1 = arith.constant 1 : index
        %c4 = arith.constant 4 : index
        %c32 = arith.constant 32 : index
        gpu.launch_func @kernels::@lopsided blocks in (%c4, %c1, %c1) threads in (%c32, %c1, %c1)
            args({", ".join(" : ".join(ROLES[name]) for name in order)})
        return
      }}"""
    return f"""module attributes {{gpu.container_module}} {{
      gpu.module @kernels {{
        gpu.func @lopsided({parameters}) kernel {{
          %i = gpu.global_id x
          %x = memref.load %p[%i] : {VECTOR}
          %y = memref.load %q[%i] : {VECTOR}
          %square = arith.mulf %y, %y : f32
          %scaled = arith.mulf %square, %s : f32
          %z = arith.subf %x, %scaled : f32
          memref.store %z, %r[%i] : {VECTOR}
          gpu.return
        }}
      }}{launch if host else ""}
    }}"""


A, B = torch.arange(128.0), torch.arange(128.0).flip(0)
ANSWER = A - 0.5 * B * B


def answer_of(kernel, **more):
    out = torch.zeros(128)
    kernel(a=A.clone(), b=B.clone(), out=out, **more)
    return out


@pytest.mark.parametrize("order", ["".join(order) for order in itertools.permutations("pqsr")])
def test_no_order_of_arguments_and_no_shuffle_of_slots_changes_the_answer(mlir, order):
    chance = random.Random(order)
    everywhere = list(itertools.product(range(GUARANTEED.sets), range(8)))
    in_file, by_user = (dict(zip("pqsr", chance.sample(everywhere, 4), strict=True)) for _ in "12")
    path = mlir(lopsided(order, in_file))
    assert torch.equal(answer_of(kl.Kernel(path)), ANSWER)
    assert torch.equal(answer_of(kl.Kernel(path, bindings=by_user)), ANSWER)


def test_that_kernel_does_notice_an_exchange_on_one_side_alone(mlir):
    path = mlir(lopsided())
    assert torch.equal(answer_of(kl.Kernel(path, args="b, a, 0.5, out")), B - 0.5 * A * A)


@pytest.mark.parametrize(
    ("in_file", "bindings", "slots"),
    [
        (None, None, [(0, 0), (0, 1), (0, 2), (0, 3)]),
        ([(2, 5), (0, 3), (1, 1), (0, 1)], None, [(2, 5), (0, 3), (1, 1), (0, 1)]),
        ([(2, 5), (0, 3), (1, 1), (0, 1)], "Spread", [(0, 0), (1, 0), (2, 0), (3, 0)]),
        (None, "r=0:0 s = 0:7, q=3:1,p=1:1", [(1, 1), (3, 1), (0, 7), (0, 0)]),
        (
            None,
            lambda names, limits: [(1, len(names) - i) for i in range(4)],
            [(1, 4), (1, 3), (1, 2), (1, 1)],
        ),
    ],
    ids=["default", "attributes", "spread", "text", "function"],
)
def test_the_binary_is_decorated_from_the_contract(mlir, monkeypatch, in_file, bindings, slots):
    from kernellab._runtimes.vulkan import dispatching

    seen, run = [], dispatching.run
    monkeypatch.setattr(dispatching, "run", lambda *both: (seen.append(both[1]), run(*both)))
    path = mlir(lopsided(slots=in_file and dict(zip("pqsr", in_file, strict=True))))
    assert torch.equal(answer_of(kl.Kernel(path, bindings=bindings)), ANSWER)
    (dispatch,) = seen
    assert list(dispatch.contract.values()) == slots
    assert [dispatch.interface.slots[slot][0].names[0][-1] for slot in slots] == list("0123")


@pytest.mark.parametrize(
    ("in_file", "bindings", "error", "message"),
    [
        ({"p": (0, 0), "q": (0, 1), "s": (0, 2)}, None, kl.UsageError, "%r in .* has no slot"),
        (None, "p=0:0 s=0:1 r=0:2", kl.UsageError, "'q' has no slot"),
        (None, "p=0:0 q=0:1 s=0:2 rr=0:3", kl.UsageError, "no argument 'rr'. Did you mean 'r'"),
        (dict.fromkeys("pqsr", (0, 1)), None, kl.UsageError, "'p' and 'q' are both at"),
        (None, "p=0:0 q=0:1 s=0:2 r=0:0", kl.UsageError, "'p' and 'r' are both at"),
        (None, "p=0:0 q=99:1 s=0:2 r=0:3", kl.Unsupported, r"'q' is at \(set 99"),
        (None, [(0, 0), (0, 1), (0, -2), (0, 3)], kl.UsageError, "'s' is given"),
        (None, lambda names, limits: 1 / 0, kl.UsageError, "policy for the bindings failed"),
    ],
)
def test_a_bad_slot_is_refused_by_name_before_any_dispatch(mlir, in_file, bindings, error, message):
    kernel = kl.Kernel(mlir(lopsided(slots=in_file)), bindings=bindings)
    with queues.watching(queues.Watch()) as watch, pytest.raises(error, match=message):
        answer_of(kernel)
    assert not watch.dispatches


def test_more_buffers_than_the_device_takes_are_refused(mlir, gpu, monkeypatch):
    monkeypatch.setattr(gpu, "limits", gpu.limits._replace(buffers=3))
    with pytest.raises(kl.Unsupported, match=r"'r' at .* is storage buffer number 4"):
        answer_of(kl.Kernel(mlir(lopsided())))


def test_two_variables_of_two_types_share_one_slot(mlir):
    path = mlir("""
        gpu.module @kernels {
          gpu.func @bits(%x: memref<?xf32>, %words: memref<?xi32>, %out: memref<?xi32>) kernel {
            %i = gpu.global_id x
            %value = memref.load %x[%i] : memref<?xf32>
            %negated = arith.negf %value : f32
            memref.store %negated, %x[%i] : memref<?xf32>
            %word = memref.load %words[%i] : memref<?xi32>
            memref.store %word, %out[%i] : memref<?xi32>
            gpu.return
          }
        }""")
    out = torch.zeros(128, dtype=torch.int32)
    kernel = kl.Kernel(path, grid=4, block=32, args="a, a, out", bindings="x=1:0 words=1:0 out=0:0")
    kernel(a=A + 1, out=out)
    assert torch.equal(out.view(torch.float32), -A - 1)


def test_helper_functions_math_and_halves_are_lowered(mlir):
    path = mlir("""
        gpu.module @kernels {
          func.func @twice_root(%x: f32) -> f32 {
            %root = math.sqrt %x : f32
            %twice = arith.addf %root, %root : f32
            return %twice : f32
          }
          gpu.func @other(%x: memref<?xf32>) kernel { gpu.return }
          gpu.func @roots(%x: memref<?xf32>, %out: memref<?xf16>) kernel
              attributes {known_block_size = array<i32: 32, 1, 1>} {
            %i = gpu.global_id x
            %value = memref.load %x[%i] : memref<?xf32>
            %wide = func.call @twice_root(%value) : (f32) -> f32
            %narrow = arith.truncf %wide : f32 to f16
            memref.store %narrow, %out[%i] : memref<?xf16>
            gpu.return
          }
        }""")
    out = torch.zeros(128, dtype=torch.float16)
    with pytest.raises(kl.UsageError, match="several kernels: other, roots"):
        kl.Kernel(path, grid=4)(A * A, out)
    kl.Kernel(path, "roots", grid=4)(A * A, out)
    torch.testing.assert_close(out, 2 * A.half())


def test_with_no_launch_in_the_file_the_user_gives_it(mlir):
    path = mlir(lopsided(host=False))
    with pytest.raises(kl.UsageError, match=r"no gpu\.launch_func\. Give the launch: --grid"):
        answer_of(kl.Kernel(path), s=0.5)
    kernel = kl.Kernel(path, grid="cdiv(n, 64)", block=64)
    assert torch.equal(answer_of(kernel, s=0.5, n=128), ANSWER)
    with pytest.raises(kl.UsageError, match="Nothing has the name of %s"):
        answer_of(kernel, n=128)


def test_a_host_that_allocates_its_buffers_gets_the_labs_instead(mlir):
    allocations = "".join(f"\n%{name} = memref.alloc() : {VECTOR}" for name in ("b", "sum", "a"))
    text = lopsided().replace(
        f"(%u: {VECTOR}, %v: {VECTOR}, %w: {VECTOR}) {{", "() {" + allocations
    )
    for old, new in (("%u ", "%a "), ("%v ", "%b "), ("%w ", "%sum ")):
        text = text.replace(old, new)
    assert torch.equal(answer_of(kl.Kernel(mlir(text))), ANSWER)


def test_a_file_saved_on_windows_reads_like_a_clean_one(mlir):
    path = mlir("", "Kernel.MLIR")
    path.write_bytes(lopsided().replace("\n", "\r\n").encode("utf-8-sig"))
    assert torch.equal(answer_of(kl.Kernel(path, bindings="p=0:3 q=0:2 s=0:1 r=0:0")), ANSWER)


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ("arith.sub %x, %scaled", "kernel.mlir:9:.*arith.sub"),
        ("arith.remui %x, %y", "kernel.mlir:9:"),
    ],
)
def test_an_error_is_shown_at_the_users_line(mlir, new, message):
    with pytest.raises(CompileError, match=message) as error:
        answer_of(kl.Kernel(mlir(lopsided().replace("arith.subf %x, %scaled", new))))
    assert str(error.value).endswith(f"%z = {new} : f32")


def test_a_case_that_the_types_do_not_fit_is_unsupported(mlir):
    kernel = kl.Kernel(mlir(lopsided()))
    for a, seen in [(A[:100], r"f32\[100\]"), (A.int(), r"i32\[128\]"), (A.repeat(2)[::2], "gaps")]:
        with pytest.raises(kl.Unsupported, match=f"'a' .*{seen}"):
            kernel(a=a, b=B, out=torch.zeros(128))


def test_add_is_checked_and_timed_by_its_own_clock(mlir, cli, gpu):
    case = ["--case", "n=1000,300001", "--rounds", 4, "--json", "r.json"]
    done = cli("bench", "add", EXAMPLES / "vadd.mlir", *case)
    assert done.returncode == 0, done.stdout + done.stderr
    small, beside, large, _ = kl.load("r.json").runs
    assert (small.verdict, small.timer, small.device) == ("right", "vulkan", gpu.queue.device)
    assert len(large.samples_us) == 4
    assert (small.speedup, small.baseline, small.limit) == (None, None, None)
    assert (beside.impl, beside.verdict) == ("torch", "right")
    assert beside.timer != "vulkan"


def test_matmul_is_right_at_awkward_sizes_and_timed(mlir):
    cases = ["m=33 n=17 k=50", "m=1 n=16 k=1"]
    result = kl.bench("gemm", EXAMPLES / "matmul.mlir", cases=cases, dtype="f32", rounds=2)
    assert result, result
    assert [run.timer for run in result.runs if "mlir" in run.impl] == ["vulkan"] * 2


def test_one_strided_element_is_taken_and_an_empty_axis_is_refused(mlir):
    cases = ["m=n=k=1", "m=n=4 k=0"]
    one, empty = kl.check("gemm", EXAMPLES / "matmul.mlir", cases=cases, dtype="f32").runs
    assert (one.verdict, one.properties["strides"]) == ("right", "holds")
    assert empty.verdict == "unsupported"


def test_mistakes_get_their_verdicts_and_right_kernels_are_ranked(mlir):
    text = (EXAMPLES / "vadd.mlir").read_text()
    paths = [
        mlir(text.replace("arith.minui %i3, %last", "arith.maxui %i3, %i3"), "unmasked.mlir"),
        mlir(text, "right.mlir"),
        mlir(text.replace("arith.addf %a1", "arith.subf %a1"), "wrong.mlir"),
        mlir(text.replace("gpu.return", ""), "broken.mlir"),
    ]
    baseline = str(EXAMPLES / "vadd.mlir")
    result = kl.bench(
        "add", *paths, cases={"n": 1000}, baseline=baseline, device="vulkan", rounds=2
    )
    unmasked, right, wrong, broken, _ = result.runs
    assert [run.verdict for run in result.runs] == ["wrong", "right", "wrong", "crashed", "right"]
    assert "up to 24 elements past the end of 'output'" in unmasked.reason
    assert "elements 256 to 511" in wrong.reason
    assert "broken.mlir:" in broken.reason
    assert right.speedup


def test_it_compiles_with_no_device(mlir, monkeypatch):
    monkeypatch.setenv("VK_ICD_FILENAMES", "none.json")
    monkeypatch.setenv("VK_DRIVER_FILES", "none.json")
    result = kl.check("add", EXAMPLES / "vadd.mlir", cases={"n": 64})
    assert result.status == 3
    assert "mesa-vulkan-drivers" in result.runs[0].reason
    assert kl.compile("add", EXAMPLES / "vadd.mlir", out="built")
    assert [path.read_bytes()[:4] for path in Path("built").rglob("*.spv")] == [b"\3\2\x23\7"]


def test_splitting_undoes_joining():
    chance = random.Random(0)

    def item(depth):
        if not depth or chance.random() < 0.3:
            return chance.choice(['"a, (b"', r'"\", >"', "(d0) -> (d0)", "d0 >= 1", "4 : i32"])
        opening, closing = chance.choice(["()", "[]", "{}", "<>"])
        return opening + ", ".join(item(depth - 1) for _ in range(chance.randrange(4))) + closing

    for _ in range(300):
        items = [item(3) for _ in range(chance.randrange(5))]
        assert generic.split(generic.enclosed(f"x[{', '.join(items)}], y", 1)) == items


def test_the_manuals_example_runs(mlir, monkeypatch):
    monkeypatch.chdir(EXAMPLES.parents[1])
    (example,) = re.findall(r"```python\n(.*?)```", Path("docs/vulkan.md").read_text(), re.S)
    exec(example, {"__name__": "__main__"})
