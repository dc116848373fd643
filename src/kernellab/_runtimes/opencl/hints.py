"""What a module or its build flags say only to make the code faster, and so may be left out."""

import re
from dataclasses import dataclass, replace

from kernellab._binaries.spirv.module import Instruction, Module, Op, text_of

TUNING_FLAG = re.compile(r"-(cl-intel-.*GRF.*|ze-opt-.*|ze-intel-.*GRF.*)")


@dataclass(frozen=True)
class Hint:
    """An extension, with all that it adds to a module."""

    extension: str
    capability: int
    modes: tuple[int, ...] = ()
    decorations: tuple[int, ...] = ()
    ops: tuple[int, ...] = ()

    def owns(self, instruction: Instruction) -> bool:
        op, operands = instruction
        return (
            op in self.ops
            or (op == Op.CAPABILITY and operands[0] == self.capability)
            or (op == Op.EXTENSION and text_of(operands) == self.extension)
            or (op == Op.EXECUTION_MODE and operands[1] in self.modes)
            or (op == Op.DECORATE and operands[1] in self.decorations)
        )


HINTS = (
    Hint("SPV_INTEL_kernel_attributes", 5892, modes=(5893, 5894, 5895)),
    Hint("SPV_INTEL_cache_controls", 6441, decorations=(6442, 6443)),
    Hint("SPV_INTEL_unstructured_loop_controls", 5886, ops=(5887,)),
)


def refused_hints(module: Module, log: str) -> list[Hint]:
    """Those that a failed build's log names, or else all that the module has."""
    present = [hint for hint in HINTS if hint.capability in module.capabilities]
    named = [hint for hint in present if hint.extension in log or str(hint.capability) in log]
    return named or present


def without(module: Module, hints: list[Hint]) -> Module:
    kept = (i for i in module.instructions if not any(hint.owns(i) for hint in hints))
    return replace(module, instructions=tuple(kept))
