"""A binary with its machine code read."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache

from kernellab._binaries.elf import kernels_in
from kernellab._codegen.kinds import Kind, kind_of
from kernellab._codegen.listing import Instruction, read_amdgcn, read_sass, target_of
from kernellab._codegen.loops import innermost_loops
from kernellab._codegen.origins import at_their_origins
from kernellab._model.binary import TARGETS, Binary
from kernellab._model.errors import Unsupported, UsageError
from kernellab._toolchains import cuobjdump
from kernellab._toolchains.nvdisasm import disassemble


@dataclass(frozen=True, eq=False)
class Code:
    """`instructions` is empty where the binary is for a driver to compile, as SPIR-V is."""

    binary: Binary
    instructions: list[Instruction]

    @classmethod
    def of(cls, binary: Binary) -> "Code":
        """A cubin is disassembled afresh: stored text differs from one disassembler to the next."""
        if "cubin" in binary.stages:
            instructions = _read_kernel(binary.stages["cubin"], binary.name)
            if "triton" in binary.stages:
                instructions = at_their_origins(instructions, binary.text("triton"))
            return cls(binary, instructions)
        return cls(binary, read_amdgcn(binary.text("amdgcn")) if "amdgcn" in binary.stages else [])

    @property
    def is_sass(self) -> bool:
        return "cubin" in self.binary.stages

    @property
    def sm(self) -> int:
        return TARGETS[self.binary.target].sm if self.binary.target in TARGETS else 0

    @cached_property
    def loops(self) -> list[list[Instruction]]:
        found = innermost_loops(self.instructions) if self.is_sass else []
        return [[self.instructions[index] for index in body] for body in found]

    def all_of(self, *kinds: Kind) -> list[Instruction]:
        return [instruction for kind in kinds for instruction in self._by_kind.get(kind, ())]

    @cached_property
    def _by_kind(self) -> dict[Kind, list[Instruction]]:
        groups = defaultdict(list)
        for instruction in self.instructions:
            groups[kind_of(instruction)].append(instruction)
        return groups


@lru_cache(maxsize=8)
def _read_kernel(cubin: bytes, name: str) -> list[Instruction]:
    label = f"The cubin of {name}"
    return _section(read_sass(disassemble(cubin, name, label)), name, label)


def _section(sections: dict[str, list[Instruction]], name: str, label: str) -> list[Instruction]:
    if not sections.get(name):
        raise UsageError(f"{label} is damaged: it has no code for {name}. Build it again.")
    return sections[name]


def read_cubin(cubin: bytes, label: str) -> list[Code]:
    """Each of its kernels. A cubin alone does not tell the launch or the dynamic shared memory."""
    text = disassemble(cubin, label=label)
    sections, target = read_sass(text), target_of(text)
    try:
        usages = cuobjdump.usages(cubin, TARGETS[target].sm if target in TARGETS else 0)
    except Unsupported as error:
        raise UsageError(f"{label} cannot be read. {error}") from None
    codes, stages = [], {"cubin": cubin}
    for name in kernels_in(cubin, label):
        used = usages.get(name)
        binary = Binary(name=name, language="", target=target, stages=stages, resources=used)
        codes.append(Code(binary, _section(sections, name, label)))
    return codes
