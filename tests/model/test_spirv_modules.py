import random
import shutil
import struct
import subprocess

import pytest
import torch

from kernellab import Unsupported, UsageError
from kernellab._binaries.spirv.kernel import imported_functions, kernel_interface
from kernellab._binaries.spirv.module import parse_module
from kernellab._binaries.spirv.shader import fields_of, shader_interface
from kernellab._binaries.spirv.types import pack_bfloat16
from kernellab._runtimes.opencl import hints, matrices

SHADER = """#version 450
layout(local_size_x_id = 4, local_size_y = 2) in;
layout(constant_id = 9) const int SHIFT = 1;
layout(push_constant) uniform Push { uint count; vec2 pair; };
layout(set = 1, binding = 6) buffer Values { float values[]; };
layout(set = 0, binding = 2) uniform Fixed { vec4 rows[3]; };
shared float tile[32];
float doubled(float x) { return 2 * x; }
void main() {
  tile[count] = rows[SHIFT].x + pair.y;
  values[gl_GlobalInvocationID.x] = doubled(tile[0]);
}"""

KERNEL = """
OpCapability Addresses
OpCapability Kernel
OpCapability Linkage
OpMemoryModel Physical64 OpenCL
OpEntryPoint Kernel %kernel "work"
OpExecutionMode %kernel SubgroupSize 16
OpDecorate %input FuncParamAttr NoWrite
OpDecorate %outside LinkageAttributes "outside" Import
%void = OpTypeVoid
%float = OpTypeFloat 32
%global = OpTypePointer CrossWorkgroup %float
%local = OpTypePointer Workgroup %float
%plain = OpTypeFunction %void
%type = OpTypeFunction %void %global %float %local
%outside = OpFunction %void None %plain
OpFunctionEnd
%kernel = OpFunction %void None %type
%input = OpFunctionParameter %global
%factor = OpFunctionParameter %float
%shared = OpFunctionParameter %local
%start = OpLabel
%call = OpFunctionCall %void %outside
OpReturn
OpFunctionEnd"""


@pytest.fixture(scope="module")
def built(require, tmp_path_factory):
    commands = {
        SHADER: ["glslangValidator", "-V", "--stdin", "-S", "comp"],
        KERNEL: ["spirv-as", "-"],
    }
    path, built = tmp_path_factory.mktemp("built") / "x.spv", {}
    for text, command in commands.items():
        require(shutil.which(command[0]), command[0])
        subprocess.run([*command, "-o", path], input=text, text=True, check=True)
        built[text] = path.read_bytes()
    return built


def test_a_shader_states_its_slots_and_constants(built):
    interface = shader_interface(parse_module(built[SHADER], "x.spv"), None)
    (fixed,), (values,) = interface.slots.values()
    assert list(interface.slots) == [(0, 2), (1, 6)]
    assert (fixed.is_uniform, fixed.type.nbytes, fixed.type.is_open) == (True, 48, False)
    assert (values.is_uniform, values.type.is_open, values.names) == (
        False,
        True,
        ("Values", "values"),
    )
    assert [field[:2] for field in fields_of(interface.push)] == [
        ("count", 0),
        ("pair.x", 8),
        ("pair.y", 12),
    ]
    assert interface.constants[9].name == "SHIFT"
    assert interface.sides == ((1, 4), (2, None), (1, None))
    assert interface.shared_bytes == 128


def test_a_kernel_states_its_parameters(built):
    module = parse_module(built[KERNEL], "x.spv")
    interface = kernel_interface(module, "work")
    assert [parameter.kind for parameter in interface.parameters] == ["global", "number", "shared"]
    assert not interface.parameters[0].may_be_written
    assert interface.subgroup_size == 16
    assert imported_functions(module) == ["outside"]


def test_each_kind_in_the_others_place_is_sent_the_right_way(built):
    with pytest.raises(UsageError, match="kernellab replay"):
        shader_interface(parse_module(built[KERNEL], "x.spv"), None)
    with pytest.raises(UsageError, match="kernellab bench"):
        kernel_interface(parse_module(built[SHADER], "x.spv"), None)


def test_either_order_of_bytes_is_read_and_nothing_is_lost(built):
    for content in built.values():
        count = len(content) // 4
        swapped = struct.pack(f">{count}I", *struct.unpack(f"<{count}I", content))
        assert parse_module(swapped, "x.spv").encode() == content


def test_a_module_that_is_cut_off_anywhere_is_refused(built):
    for content in built.values():
        for length in range(len(content)):
            with pytest.raises(UsageError, match=r"x\.spv is not a whole SPIR-V module"):
                parse_module(content[:length], "x.spv")


@pytest.mark.parametrize("text", [SHADER, KERNEL], ids=["shader", "kernel"])
def test_the_reader_survives_fuzzing(built, text):
    chance, read = random.Random(0), 0
    original = struct.unpack(f"<{len(built[text]) // 4}I", built[text])
    for _ in range(3000):
        words = list(original)
        for at in chance.sample(range(1, len(words)), chance.randint(1, 4)):
            words[at] = chance.choice(
                [
                    *(0, 2**32 - 1, chance.randrange(60), chance.choice(words)),
                    words[at] ^ 1 << chance.randrange(32),
                    words[at] & 0xFFFF0000 | chance.choice([*range(80), 6237]),
                ]
            )
        try:
            module = parse_module(struct.pack(f"<{len(words)}I", *words), "x.spv")
            if text is KERNEL:
                kernel_interface(module, None)
                matrices.emulations_for(matrices.with_calls(hints.without(module, hints.HINTS)))
            elif push := shader_interface(module, None).push:
                fields_of(push)
            read += 1
        except (UsageError, Unsupported):
            continue
    assert 300 < read < 3000


def test_bfloat16_rounds_as_torch_does():
    values = [
        *torch.randn(500, generator=torch.Generator().manual_seed(0)).tolist(),
        1 + 2**-8,
        1e39,
    ]
    packed = b"".join(pack_bfloat16(value, "x") for value in values)
    assert packed == torch.tensor(values).bfloat16().view(torch.int16).numpy().tobytes()
