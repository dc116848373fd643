"""A stage of a binary as lines to search, and the lines that show a named feature."""

import re
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass

from kernellab._codegen.code import Code
from kernellab._codegen.kinds import kind_of, reloads_a_spill
from kernellab._codegen.listing import Instruction
from kernellab._model.binary import Binary
from kernellab._model.errors import UsageError

_TIMEOUT_S = 120
# Debug information repeats the names of files, functions and variables, and is no code.
_MLIR_DEBUG = re.compile(r'^#loc.*|\s*loc\((?:#loc\d*|unknown|"[^"]*"(?:\(#loc\d*\)|(?::\d+)+))\)')
_DEBUG = {
    "mlir": _MLIR_DEBUG,
    "tir": re.compile(r"^\s*#.*"),
    "cu": re.compile(r"^\s*#line\b.*|\s*//.*"),
    "triton": re.compile(r"^\s*#.*"),
    "ttir": _MLIR_DEBUG,
    "ttgir": _MLIR_DEBUG,
    "llir": re.compile(r"^\s*(?:;|source_filename|!\d+ = (?:distinct )?!DI).*|,? !dbg !\d+"),
    "ptx": re.compile(r"^\s*\.(?:file|loc|b8 \d|section\s+\.debug).*|\s*//.*"),
    "amdgcn": re.compile(r"^\s*\.(?:file|loc|asciz)\b.*|\s*;.*"),
    "spv": re.compile(r"^(?:;|.*\bOp(?:String|Line|Name|Source|ModuleProcessed)\b).*"),
}


def _of_kind(*kinds: str) -> Callable[[Instruction], bool]:
    return lambda instruction: kind_of(instruction) in kinds


_IN_SASS = {
    "tensor_cores": _of_kind("matrix"),
    "block_loads": _of_kind("TMA load"),
    "async_loads": _of_kind("TMA load", "async copy"),
    "spills": reloads_a_spill,
}
_INTEL_MATRIX = r"matrix_mad|SubgroupMatrixMultiplyAccumulate|sub\.group\.dpas"
_INTEL_BLOCK = r"2d_block_read|2DBlockRead|2DBlockLoad|subgroup_block_read_flat"
_IN_TEXT = {
    "amdgcn": {
        "tensor_cores": r"^v_(?:mfma|smfmac|wmma)",
        "block_loads": r"^tensor_load_to_lds",
        "async_loads": r"^(?:tensor_load_to_lds|global_load_(?:async_to_)?lds|buffer_load.* lds)",
        "spills": r"^scratch_load",
    },
    "llir": {
        "tensor_cores": rf"\bcall .*(?:{_INTEL_MATRIX})",
        "block_loads": rf"\bcall .*(?:{_INTEL_BLOCK})",
    },
    "spv": {
        "tensor_cores": rf"OpFunctionCall .*(?:{_INTEL_MATRIX})|OpSubgroupMatrixMultiply"
        "|OpCooperativeMatrixMulAdd",
        "block_loads": rf"OpFunctionCall .*(?:{_INTEL_BLOCK})|OpSubgroup2DBlockLoad",
    },
}
# What stands where a feature is missing.
_INSTEAD = {"tensor_cores": r"(?i)fma|fmul", "block_loads": r"LDG|(?i:\b(?:Op|\w+_)?load)"}
_INSTEAD["async_loads"] = _INSTEAD["block_loads"]


@dataclass(frozen=True)
class Stage:
    """`lines` keeps the numbering of the stage's file; for SASS it has one instruction each."""

    kernel: str
    name: str
    lines: list[str]
    instructions: list[Instruction]

    def search(self, pattern: str) -> list[int]:
        found = re.compile(pattern).search
        return [index for index, line in enumerate(self.lines) if line and found(line)]

    def showing(self, feature: str) -> list[int]:
        if self.name != "sass":
            return self.search(_IN_TEXT[self.name][feature])
        return [index for index, one in enumerate(self.instructions) if _IN_SASS[feature](one)]

    def instead_of(self, feature: str) -> list[int]:
        return self.search(_INSTEAD[feature]) if feature in _INSTEAD else []


def read_stage(binary: Binary, name: str) -> Stage | None:
    """None if the binary has no such stage, or nothing in it."""
    if ("cubin" if name == "sass" else name) not in binary.stages:
        return None
    instructions = []
    if name == "sass":
        instructions = Code.of(binary).instructions
        lines = list(map(str, instructions))
    else:
        text = _disassemble_spirv(binary.stages[name]) if name == "spv" else binary.text(name)
        lines = [_DEBUG[name].sub("", line).strip() for line in text.splitlines()]
    return Stage(binary.name, name, lines, instructions) if any(lines) else None


def deciding_stage(binary: Binary, feature: str) -> Stage | None:
    """The stage that shows for certain whether the binary has the feature."""
    names = ["sass", *(name for name, features in _IN_TEXT.items() if feature in features)]
    if not re.search(rb'target triple = "spir', binary.stages.get("llir", b"")):
        names = [name for name in names if name != "llir"]
    return next(filter(None, (read_stage(binary, name) for name in names)), None)


def _disassemble_spirv(module: bytes) -> str:
    if not (program := shutil.which("spirv-dis")):
        raise UsageError("Reading SPIR-V needs spirv-dis. Install it: apt install spirv-tools")
    try:
        done = subprocess.run(
            [program, "--no-color", "-"], input=module, capture_output=True, timeout=_TIMEOUT_S
        )
    except subprocess.TimeoutExpired:
        raise UsageError(f"spirv-dis took more than {_TIMEOUT_S} s.") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()[:200].rstrip(".")
        raise UsageError(
            f"spirv-dis cannot read the module ({said}). If the module is whole, a newer "
            "spirv-dis may: micromamba install -c conda-forge spirv-tools"
        )
    return done.stdout.decode(errors="replace")
