import itertools
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import kernellab as kl
from kernellab._binaries.spirv.module import Instruction, read_module
from kernellab._runtimes import queues

BLEND = """
layout(local_size_x_id = 0) in;
layout(constant_id = 3) const float OFFSET = 100;
layout(constant_id = 4) const bool NEGATED = false;
layout(push_constant) uniform Numbers { uint n; float weight; };
layout(set = 3, binding = 1) buffer First { float a[]; };
layout(set = 1, binding = 9) buffer Second { float b[]; };
layout(set = 1, binding = 2) buffer Result { float blended[]; };
void main() {
  uint i = gl_GlobalInvocationID.x;
  if (i < n) blended[i] = (NEGATED ? -1 : 1) * (a[i] - weight * b[i] + OFFSET);
}"""
A, B = torch.arange(100.0), torch.arange(100.0) ** 2


def blend(path, **settings):
    out = torch.zeros(100)
    kernel = kl.Kernel(path, **{"grid": "cdiv(n, 32)", "block": 32, **settings})
    kernel(a=A.clone(), b=B.clone(), out=out, n=100, weight=2.0)
    return out


def test_names_push_constants_and_specialisation_constants(glsl):
    path = glsl(BLEND)
    assert torch.equal(blend(path), A - 2 * B + 100)
    assert torch.equal(blend(path, constants="OFFSET=n / 8, 4=1"), 2 * B - A - 12.5)
    assert torch.equal(blend(path, args="out, a, b, n, 3"), B - 3 * A + 100)
    assert torch.equal(blend(path, bindings="a=1:9 b=3:1 out=1:2"), B - 2 * A + 100)


def test_any_shuffle_of_the_slots_gives_the_same_answer(glsl):
    slots = ["set = 3, binding = 1", "set = 1, binding = 9", "set = 1, binding = 2"]
    template = BLEND.replace("{", "{{").replace("}", "}}")
    for slot in slots:
        template = template.replace(slot, "{}")
    for index, shuffled in enumerate(itertools.permutations(slots)):
        path = glsl(template.format(*shuffled), f"{index}.spv")
        assert torch.equal(blend(path), A - 2 * B + 100)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bindings": "a=3:1 b=1:8 out=1:2"}, r"'b' is put at \(set 1, binding 8\), where"),
        ({"bindings": "a=3:1 b=3:1 out=1:2"}, "'a' and 'b' are both at"),
        ({"bindings": "a=3:1 out=1:2"}, "'b' has no slot"),
        ({"bindings": "a=3:1 out=1:2", "args": "a, out, n, 1"}, "'Second' at .* nothing is put"),
        ({"args": "out, b, n, 1"}, "'First' is given nothing"),
        ({"args": "out, b, a, n"}, r"takes 2 numbers \(n, weight\)"),
        ({"args": "out, b, a, 0.5, 1"}, "'n' in .* cannot hold 0.5"),
        ({"constants": {"OFSET": 1}}, "Did you mean 'OFFSET'"),
        ({"block": "32, 2"}, "groups of"),
        ({"grid": None}, "needs --grid"),
    ],
)
def test_what_does_not_fit_the_module_is_refused_before_any_dispatch(glsl, settings, message):
    path = glsl(BLEND)
    with queues.watching(queues.Watch()) as watch, pytest.raises(kl.UsageError, match=message):
        blend(path, **settings)
    assert not watch.dispatches


def test_what_is_beyond_the_device_is_unsupported(glsl):
    with pytest.raises(kl.Unsupported, match="threads in a group"):
        blend(glsl(BLEND), block=1 << 16)
    with pytest.raises(kl.Unsupported, match="groups along y"):
        blend(glsl(BLEND), grid="1, 2**30")
    with pytest.raises(kl.Unsupported, match=r"'a' is at \(set 50"):
        blend(glsl(BLEND.replace("set = 3", "set = 50"), "far.spv"))
    with pytest.raises(kl.Unsupported, match=r"holds f64, and 'a' is torch\.float32"):
        blend(
            glsl(
                BLEND.replace("float a[]", "double a[]").replace("a[i]", "float(a[i])"), "wide.spv"
            )
        )


def test_shared_memory_that_constants_size_counts_against_the_limit(glsl, gpu):
    path = glsl("""
        layout(local_size_x_id = 0) in;
        layout(constant_id = 1) const uint ROWS = 1;
        shared float tile[gl_WorkGroupSize.x * ROWS];
        shared float padding[(ROWS + 1) / 2];
        layout(binding = 0) buffer Values { float x[]; };
        void main() {
          uint i = gl_LocalInvocationID.x;
          tile[i] = x[i];
          if (i == 0) padding[0] = 1;
          barrier();
          x[i] = tile[gl_WorkGroupSize.x - 1 - i] + padding[0];
        }""")
    x, rows = torch.arange(64.0), gpu.stated.maxComputeSharedMemorySize // (4 * 64)
    kl.Kernel(path, grid=1, block=64, constants={"ROWS": rows // 2})(x=x)
    assert torch.equal(x, 64 - torch.arange(64.0))
    needed = 4 * (64 * rows + (rows + 1) // 2)
    with pytest.raises(kl.Unsupported, match=f"needs {needed:,} bytes of shared memory"):
        kl.Kernel(path, grid=1, block=64, constants={"ROWS": rows})(x=x)


def test_a_driver_that_cuts_long_loops_short_is_named(glsl, gpu):
    path = glsl("""
        layout(local_size_x = 1) in;
        layout(push_constant) uniform Numbers { uint n; };
        layout(binding = 0) buffer Values { float x[]; };
        layout(binding = 1) buffer Result { float largest[]; };
        void main() {
          float found = x[0];
          for (uint i = 1; i < n; i++) found = max(found, x[i] + i);
          largest[0] = found;
        }""")
    problem = kl.Problem(
        lambda x: (x + torch.arange(len(x), device=x.device)).amax(0, keepdim=True),
        "x:f32[n] in 0..1 -> f32[1]",
    )
    short, long = kl.check(problem, path, grid="1", cases="n=100,70000").runs
    is_named = any("65,535 turns" in note for note in long.notes)
    assert short.verdict == "right"
    assert is_named == ("llvmpipe" in gpu.queue.device)
    assert long.verdict == "right" or is_named


def test_variables_on_one_slot_a_uniform_block_and_the_length_of_a_buffer(glsl):
    path = glsl("""
        layout(local_size_x = 4) in;
        layout(binding = 0) buffer Singles { float singles[]; };
        layout(binding = 0) buffer Quads { vec4 quads[]; };
        layout(binding = 1) uniform Numbers { float weight; };
        layout(binding = 2) buffer Result { float result[]; };
        void main() {
          uint i = gl_GlobalInvocationID.x;
          result[i] = weight * quads[i].w + singles[i] + singles.length();
        }""")
    x, out = torch.arange(16.0), torch.zeros(4)
    kl.Kernel(path, grid=1)(x=x, out=out, weight=10)
    assert torch.equal(out, 10 * x[3::4] + x[:4] + 16)


def test_the_command_line_takes_a_module_and_tuning_sets_its_constants(glsl, cli):
    path = glsl(BLEND)
    flags = ["--grid", "cdiv(n, 64)", "--block", 64, "--args", "a, b, output, n, -1"]
    flags += ["--bindings", "a=3:1 b=1:9 output=1:2", "--constants", "OFFSET=0"]
    done = cli("check", "add", path, *flags, "--case", "n=777")
    assert done.returncode == 0, done.stdout + done.stderr
    kernel = kl.Kernel(path, grid="cdiv(n, 64)", block=64, args="output, b, a, n, -1")
    tuned = kl.tune("add", kl.Impl(kernel, tune={"OFFSET": [1, 0]}), cases={"n": 99}, rounds=2)
    assert [(run.verdict, run.best) for run in tuned.runs[:2]] == [
        ("wrong", False),
        ("right", True),
    ]


def test_a_crash_in_the_driver_is_a_verdict(glsl, gpu):
    if "llvmpipe" not in gpu.queue.device:
        pytest.skip("a broken module is given to no real GPU")
    module = read_module(Path(glsl(BLEND)))
    broken = [
        Instruction(op, (*operands[:2], module.bound - 1) if op == 61 else operands)  # OpLoad
        for op, operands in module.instructions
    ]
    Path("broken.spv").write_bytes(replace(module, instructions=tuple(broken)).encode())
    launch = {"grid": "cdiv(n, 64)", "block": "64", "args": "output, b, a, n, -1"}
    result = kl.check("add", "broken.spv", "shader.spv", cases="n=9", constants="3=0", **launch)
    assert [(run.verdict, run.device) for run in result.runs] == [
        ("crashed", gpu.queue.device),
        ("right", gpu.queue.device),
    ]


def test_the_time_is_that_of_the_dispatch_and_grows_with_its_work(glsl):
    path = glsl("""
        layout(local_size_x = 64) in;
        layout(push_constant) uniform Numbers { uint turns; };
        layout(binding = 0) buffer Values { float x[]; };
        void main() {
          float value = x[gl_GlobalInvocationID.x];
          for (uint turn = 0; turn < turns; turn++) value = sin(value) + 1;
          x[gl_GlobalInvocationID.x] = value;
        }""")
    kernel, x = kl.Kernel(path, grid=16), torch.zeros(1024)
    with queues.watching(queues.Watch(cold=True)) as watch:
        for turns in [0, 30_000] * 3:
            kernel(x=x, turns=turns)
    times_us = [time_us for _, time_us in watch.dispatches]
    assert min(times_us[1::2]) > 5 * min(times_us[::2]) > 0
