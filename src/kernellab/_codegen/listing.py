"""Reads a disassembler's text into instructions."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple

from kernellab._files.tracebacks import is_installed_file

_INSTRUCTION = re.compile(r"\s*/\*([0-9a-f]+)\*/\s+(?:(@!?\w+)\s+)?([A-Z][\w.]*)([^;]*);")
_PLACE = re.compile(r'\s*//## File "(.*?)", line (\d{1,9})')
_SECTION = re.compile(r"\s*\.section\s+\.text\.([^,\s]+)")
_LABEL = re.compile(r"([.$\w]+):$")
_LOCAL_LABEL = re.compile(r"\.L_\w+|\$[$\w]+")
_TARGET = re.compile(r"\.target\s+(sm_\d+)|EF_CUDA_SM(\d+)")
_AMD_INSTRUCTION = re.compile(r"^\s+([a-z]+_\w+)([^;\n]*)", re.MULTILINE)
# The return address of a call is moved into a register at most this many instructions before it.
_CALL_SETUP = 16


class Place(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{PurePosixPath(self.file).name}:{self.line}"


class Instruction(NamedTuple):
    """
    Attributes:
        guard: Its predicate, such as "@!P0", or "".
        opcode: With its modifiers, such as "LDG.E.128".
        targets: The instructions that its labels stand for, by their index.
    """

    address: int
    guard: str
    opcode: str
    operands: str
    place: Place | None = None
    targets: tuple[int, ...] = ()

    @property
    def stem(self) -> str:
        return self.opcode.partition(".")[0]

    def __str__(self) -> str:
        return f"{self.guard} {self.opcode} {self.operands}".strip()


def read_sass(text: str) -> dict[str, list[Instruction]]:
    """The instructions of each section of code, without the padding at its end."""
    sections: dict[str, list[str]] = {}
    lines: list[str] = []
    for line in text.splitlines():
        if ".section" in line and (found := _SECTION.match(line)):
            lines = sections.setdefault(found[1], [])
        else:
            lines.append(line)
    return {name: _read_section(lines) for name, lines in sections.items()}


def target_of(text: str) -> str:
    found = _TARGET.search(text)
    return (found[1] or f"sm_{found[2]}") if found else "an unknown target"


def _read_section(lines: list[str]) -> list[Instruction]:
    code: list[Instruction] = []
    labels: dict[str, int] = {}
    jumps: dict[int, list[str]] = {}
    place, callers = None, list[Place]()
    for line in lines:
        if found := _INSTRUCTION.match(line):
            if callers:
                # From the innermost of the inlined calls outwards: the first that is the user's.
                place = next((p for p in callers if not _is_library(p.file)), callers[-1])
                callers = []
            address, guard, opcode, operands = found.groups("")
            if ".L_" in operands or "$" in operands:
                jumps[len(code)] = _LOCAL_LABEL.findall(operands)
            # Notes and reuse flags come and go with the disassembler and the register allocation.
            operands = operands.partition("(*")[0].replace(".reuse", "").strip()
            if opcode.startswith("BRX"):  # After the register comes its own address.
                operands = operands.partition(" -0x")[0]
            code.append(Instruction(int(address, 16), guard, opcode, operands, place))
        elif found := _PLACE.match(line):
            callers.append(Place(found[1], int(found[2])))
        elif found := _LABEL.match(line):
            labels[found[1]] = len(code)
    for index, names in jumps.items():
        targets = tuple(labels[name] for name in names if name in labels)
        code[index] = code[index]._replace(targets=targets)
    _label_return_addresses(code)
    while code and code[-1].opcode == "NOP":
        code.pop()
    if code and not code[-1].guard and code[-1].targets == (len(code) - 1,):
        code.pop()
    return code


def _label_return_addresses(code: list[Instruction]) -> None:
    for index, call in enumerate(code[:-1]):
        if call.opcode.startswith("CALL"):
            number = f", {code[index + 1].address:#x}"
            for before in range(max(index - _CALL_SETUP, 0), index):
                move = code[before]
                if "MOV" in move.opcode and move.operands.endswith(number):
                    operands = move.operands.removesuffix(number) + ", `(return)"
                    code[before] = move._replace(operands=operands)


def read_amdgcn(text: str) -> list[Instruction]:
    """AMD's assembly has no addresses, so instructions are numbered."""
    body = text.partition(".amdgpu_metadata")[0]
    rows = _AMD_INSTRUCTION.findall(body)
    return [Instruction(i, "", opcode, rest.strip()) for i, (opcode, rest) in enumerate(rows)]


def _is_library(file: str) -> bool:
    return "/include/" in file or is_installed_file(file)
