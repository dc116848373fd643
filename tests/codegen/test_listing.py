import random

import pytest

from kernellab._binaries.elf import kernels_in
from kernellab._codegen.code import Code, read_cubin
from kernellab._codegen.kinds import kind_of
from kernellab._codegen.listing import Instruction, read_sass
from kernellab._codegen.loops import innermost_loops
from kernellab._codegen.outline import outline
from kernellab._model.errors import UsageError
from kernellab._toolchains import nvdisasm

NESTED = """\
    extern "C" __global__ void sums(const float* x, float* out, int rows, int columns) {
        float total = 1;
        #pragma unroll 1
        for (int i = 0, j = 0; i < rows; ++i) {
            __syncthreads();
            #pragma unroll 1
            do total += x[j++]; while (total < columns);
            out[i] = __expf(total);
        }
    }
    extern "C" __global__ void fill(float* out) { out[threadIdx.x] = 1; }
"""
WAITING = """\
    extern "C" __global__ void waits(float* x, int n) {
        __shared__ unsigned long long barrier;
        unsigned at = __cvta_generic_to_shared(&barrier);
        #pragma unroll 1
        for (int i = 0; i < n; ++i) {
            asm volatile("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared.b64 p, [%0], %1;"
                         "@!p bra AGAIN; }" :: "r"(at), "r"(i & 1) : "memory");
            x[i] *= 3;
        }
    }
"""


def kernels(cubin):
    return {code.binary.name: code for code in read_cubin(cubin, "it")}


@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_100", "sm_120"])
def test_only_the_inner_of_two_loops_is_innermost(cubin_of, arch):
    found = kernels(cubin_of(NESTED, arch))
    [loop] = found["sums"].loops
    assert {"load", "float"} <= set(map(kind_of, loop))
    assert not {"store", "special"} & set(map(kind_of, loop))
    assert str(next(one.place for one in loop if kind_of(one) == "load")) == "kernel.cu:7"
    assert found["fill"].loops == []
    assert found["fill"].instructions[-1].opcode == "EXIT"
    assert found["fill"].binary.target == arch


def test_a_wait_on_a_barrier_does_not_hide_the_loop_around_it(cubin_of):
    [loop] = kernels(cubin_of(WAITING))["waits"].loops
    assert {"barrier", "load", "store"} <= set(map(kind_of, loop))


def test_a_loop_with_two_ways_in_does_not_take_in_the_code_before_it():
    def one(opcode, guard="", *targets):
        return Instruction(0, guard, opcode, "", None, targets)

    code = [one("MOV"), one("BRA", "@P0", 3), one("LDG"), one("FADD"), one("BRA", "@P1", 2)]
    assert innermost_loops(code) == [[2, 3, 4]]


def test_a_loop_is_followed_through_a_table_of_jumps(cubin_of):
    cases = "".join(f"case {i}: x[{i}] = __sinf(x[{i} * i]); break;" for i in range(12))
    source = f"""\
        extern "C" __global__ void steps(float* x, const int* codes, int n) {{
            #pragma unroll 1
            for (int i = 0; i < n; ++i) switch (codes[i]) {{ {cases} }}
        }}
    """
    [loop] = kernels(cubin_of(source))["steps"].loops
    assert any(one.stem == "BRX" and len(one.targets) > 2 for one in loop)
    assert sum(one.stem == "MUFU" for one in loop) == 12


def test_one_kernel_is_taken_from_a_cubin_of_several(cubin_of):
    cubin = cubin_of(NESTED)
    assert list(read_sass(nvdisasm.disassemble(cubin, "fill"))) == ["fill"]
    with pytest.raises(UsageError, match="Did you mean 'sums'"):
        nvdisasm.disassemble(cubin, "sum")


def test_half_precision_arithmetic_is_no_matrix_instruction(built):
    code = Code.of(built["aligned"])
    assert not code.all_of("matrix")
    assert outline(code)["global loads"] == "2 × 16 B"
    assert "HGMMA" in outline(Code.of(built["sound"]))["matrix instructions"]


def test_the_oldest_and_the_newest_nvdisasm_read_alike(built, nsight, require, monkeypatch):
    oldest = require(
        (nsight / "nvdisasm").is_file() and nsight / "nvdisasm", "CUDA 13.0's nvdisasm"
    )
    cubin = built["spilling"].stages["cubin"]
    newest = read_sass(nvdisasm.disassemble(cubin))
    monkeypatch.setattr(nvdisasm, "find_nvdisasms", lambda: [oldest])
    assert read_sass(nvdisasm.disassemble(cubin)) == newest


def test_every_cut_of_a_cubin_is_refused(cubin_of):
    cubin = cubin_of(NESTED)
    for length in range(len(cubin)):
        with pytest.raises(UsageError, match=r"cut off|no cubin"):
            kernels_in(cubin[:length])


def test_a_damaged_cubin_raises_nothing_but_a_usage_error(cubin_of):
    cubin, chance, refused = cubin_of(NESTED), random.Random(0), 0
    for _ in range(3000):
        damaged = bytearray(cubin)
        for _ in range(4):  # The header is at the start, and the tables are at the end.
            damaged[chance.randrange(-1500, 64)] = chance.choice([0, 1, 2, 0x7F, 0xFF])
        try:
            kernels_in(bytes(damaged))
        except UsageError:
            refused += 1
    assert 0 < refused < 3000


def test_shuffled_and_torn_text_is_still_read(cubin_of):
    lines, chance = nvdisasm.disassemble(cubin_of(NESTED)).splitlines(), random.Random(0)
    for _ in range(300):
        torn = [line[: chance.choice([None, None, chance.randrange(60)])] for line in lines]
        for _ in range(10):
            torn.insert(chance.randrange(len(torn)), chance.choice(lines))
        for code in read_sass("\n".join(torn)).values():
            assert all(0 <= at < len(code) for loop in innermost_loops(code) for at in loop)
