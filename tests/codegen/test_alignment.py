import random
import re

import pytest

import kernellab as kl
from kernellab._codegen import alignment
from kernellab._codegen.alignment import align
from kernellab._codegen.code import Code, read_cubin

MIX = """\
    extern "C" __global__ void mix(float* x) {
        float a = x[0], b = x[1], c = x[2], d = x[3];
        x[4] = RESULT;
    }
"""


def renamed(code, seed):
    chance = random.Random(seed)
    numbers = {file: chance.sample(range(2, 300), 298) for file in ("R", "UR", "P", "UP")}

    def rename(text):
        pattern = r"\b(U?[RP])(\d+)\b"
        return re.sub(
            pattern, lambda m: m[0] if m[0] == "R1" else f"{m[1]}{numbers[m[1]][int(m[2])]}", text
        )

    return [
        one._replace(
            address=one.address + 0x400, guard=rename(one.guard), operands=rename(one.operands)
        )
        for one in code
    ]


def diff_of(cubin_of, tmp_path, *sources, arch="sm_90"):
    paths = [tmp_path / f"{index}.cubin" for index in range(2)]
    for path, source in zip(paths, sources, strict=True):
        path.write_bytes(cubin_of(source, arch))
    return kl.diff(*paths)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["sound", "spilling"])
def test_renamed_registers_and_moved_addresses_make_no_difference(built, name, seed):
    code = Code.of(built[name]).instructions
    other = renamed(code, seed)
    assert list(map(str, other)) != list(map(str, code))
    assert align(code, other).same


def test_a_cubin_with_a_register_renamed_in_its_bits_is_the_same(cubin_of, cli, tmp_path):
    cubin = cubin_of(MIX.replace("RESULT", "(a + b) * (c - d)"))
    code = read_cubin(cubin, "it")[0].instructions
    old = int(next(one for one in code if one.stem == "FMUL").operands.split(",")[0][1:])
    start, patched = cubin.index(bytes.fromhex("827b01ff")), bytearray(cubin)  # LDC R1
    for one in code:
        if re.search(rf"\bR{old}\b", one.operands):
            for field in (2, 3, 4):  # The destination, and two sources.
                if patched[at := start + one.address + field] == old:
                    patched[at] = 40
    assert sum("R40" in str(one) for one in read_cubin(bytes(patched), "it")[0].instructions) > 1
    (tmp_path / "a.cubin").write_bytes(cubin)
    (tmp_path / "b.cubin").write_bytes(patched)
    done = cli("diff", tmp_path / "a.cubin", tmp_path / "b.cubin", "--exit-code")
    assert done.returncode == 0
    assert done.stdout.endswith("no difference in 1 kernel.\n")


def test_reading_another_register_is_a_difference(built):
    code = Code.of(built["aligned"]).instructions
    at = next(index for index, one in enumerate(code) if one.stem == "STG")
    other = renamed(code, 0)
    other[at] = other[at]._replace(operands=re.sub(r"R\d+$", "R999", other[at].operands))
    found = align(code, other)
    assert found.rewired
    assert [row.left for row in found.rows if not row.same] == [at]


def test_a_jump_to_another_place_is_a_difference(built):
    code = Code.of(built["sound"]).instructions
    at = next(index for index, one in enumerate(code) if one.targets)
    other = [*code[:at], code[at]._replace(targets=(0,)), *code[at + 1 :]]
    assert [row.left for row in align(code, other).rows if not row.same] == [at]


@pytest.mark.parametrize("most_pairs", [0, 10**9])
def test_inserted_instructions_are_all_that_shows(built, monkeypatch, most_pairs):
    monkeypatch.setattr(alignment, "_MOST_PAIRS", most_pairs)
    code = Code.of(built["spilling"]).instructions
    other = renamed(code, 1)
    for at in (len(code) - 5, len(code) // 2, 10):
        other.insert(at, code[0]._replace(opcode="YIELD", operands=""))
    changed = [row for row in align(code, other).rows if not row.same]
    assert [(row.left, other[row.right].opcode) for row in changed] == [(None, "YIELD")] * 3


def test_a_changed_constant_is_one_line_with_its_source(cubin_of, tmp_path):
    sources = [MIX.replace("RESULT", f"a * {factor} + b") for factor in (3, 5)]
    found = diff_of(cubin_of, tmp_path, *sources)
    changed = [line for line in repr(found).splitlines() if line[:2] in ("- ", "+ ")]
    assert not found.same
    assert [line.split()[2] for line in changed] == ["FFMA", "FFMA"]
    lines = repr(found).splitlines()
    assert (
        "kernel.cu:3" in [line for line in lines[: lines.index(changed[0])] if line[:1] == "@"][-1]
    )


def test_a_changed_table_of_constants_is_a_difference(cubin_of, tmp_path):
    source = """\
        __constant__ float table[2] = {1, LAST};
        extern "C" __global__ void look(float* x, int i) { *x = table[i]; }
    """
    found = diff_of(cubin_of, tmp_path, *(source.replace("LAST", last) for last in "23"))
    assert not found.same
    assert "What differs: constants" in repr(found)


def test_the_return_address_of_a_moved_call_makes_no_noise(cubin_of):
    source = """\
        __device__ __noinline__ float twice(float x) { return x + x; }
        extern "C" __global__ void calls(float* x) { BEFORE; x[1] = twice(x[0]); }
    """
    left, right = (
        read_cubin(cubin_of(source.replace("BEFORE", before)), "it")[0].instructions
        for before in ("", "__syncthreads()")
    )
    changed = [row for row in align(left, right).rows if not row.same]
    assert changed
    assert not any("return" in str(right[row.right]) for row in changed if row.right is not None)
    assert any("return" in str(one) for one in right)
