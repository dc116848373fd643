"""What an instruction of SASS is for."""

import functools
from typing import Literal

from kernellab._codegen.listing import Instruction

Kind = Literal[
    "matrix", "TMA load", "TMA store", "async copy", "load", "store", "atomic", "local", "shared",
    "barrier", "f64", "float", "special", "convert", "shuffle", "integer", "move", "branch",
    "other",
]  # fmt: skip

_STEMS: dict[Kind, str] = {
    "TMA load": "UTMALDG",
    "TMA store": "UTMASTG UTMAREDG UBLKRED",
    "async copy": "LDGSTS",
    "load": "LDG LD",
    "store": "STG ST",
    "atomic": "ATOM ATOMG RED REDG",
    "local": "LDL STL",
    "shared": "LDS STS LDSM STSM ATOMS",
    "barrier": "BAR SYNCS MEMBAR UTCBAR UCGABAR_ARV UCGABAR_WAIT",
    "f64": "DADD DMUL DFMA DSETP",
    "float": "FADD FMUL FFMA FADD2 FMUL2 FFMA2 FMNMX FMNMX3 FSEL FSET FSETP FCHK "
    "HADD2 HMUL2 HFMA2 HMNMX2 HSET2 HSETP2",
    "special": "MUFU",
    "convert": "F2F F2FP F2I F2IP I2F I2FP I2I FRND",
    "shuffle": "SHFL VOTE VOTEU REDUX CREDUX MATCH",
    "integer": "IADD IADD3 VIADD IMAD IMUL IABS IMNMX VIMNMX VIMNMX3 VIADDMNMX ISETP LEA LOP3 "
    "PLOP3 SHF SEL PRMT SGXT BMSK BREV FLO POPC IDP",
    "move": "MOV CS2R S2R S2UR R2UR R2P P2R LDC LDCU LDTM STTM",
    "branch": "BRA BRX BRXU JMP CALL RET EXIT BSSY BSYNC BREAK WARPSYNC",
}
_KINDS = {stem: kind for kind, stems in _STEMS.items() for stem in stems.split()}
_WIDTHS = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16, "256": 32}


def kind_of(instruction: Instruction) -> Kind:
    kind = _kind_of_opcode(instruction.opcode)
    # ptxas plants instructions that never run, and products into no register, to order others.
    if instruction.guard in ("@!PT", "@!UPT"):
        return "other"
    return "other" if kind == "matrix" and instruction.operands.startswith("RZ") else kind


@functools.cache
def _kind_of_opcode(opcode: str) -> Kind:
    stem, *modifiers = opcode.split(".")
    if stem.endswith("MMA"):  # Not HFMA2.MMA, which is ordinary arithmetic.
        return "matrix"
    if stem == "UBLKCP":  # Its modifiers name the destination, then the source.
        return "TMA load" if modifiers[:2] == ["S", "G"] else "TMA store"
    if stem == "IMAD" and "MOV" in modifiers:
        return "move"
    return _KINDS.get(stem) or _KINDS.get(stem.removeprefix("U"), "other")


def width_bytes(instruction: Instruction) -> int:
    """What a load, a store or an asynchronous copy moves for one thread."""
    return next((_WIDTHS[m] for m in instruction.opcode.split(".") if m in _WIDTHS), 4)


def has_fixed_slot(instruction: Instruction) -> bool:
    """Whether a local access is at a constant distance from the stack pointer, as spills are."""
    return "[R1]" in instruction.operands or "[R1+0x" in instruction.operands


def reloads_a_spill(instruction: Instruction) -> bool:
    return instruction.stem == "LDL" and has_fixed_slot(instruction)
