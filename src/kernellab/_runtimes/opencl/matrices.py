"""Intel's matrix instructions, emulated in OpenCL C for devices that lack them.

An instruction gives a × b + c over a sub-group of 16 lanes. Lane j holds column j of b, of c and
of the result. The rows of a, laid end to end, are dealt out to the lanes in turn.
"""

from dataclasses import dataclass, replace

from kernellab._binaries.spirv.kernel import imported_functions
from kernellab._binaries.spirv.module import Decoration, Instruction, Module, Op, words_of
from kernellab._binaries.spirv.types import OTHER, Number, types_of

LANES = 16
_EXTENSION = "SPV_INTEL_subgroup_matrix_multiply_accumulate"
_CAPABILITY, _MULTIPLY = 6236, 6237
_LINKAGE, _IMPORT = 5, 1
_OPERAND_FLAGS = {0x0300: "tf32", 0x0C00: "f16", 0x3000: "bf16"}
_FIRST_TYPE, _LAST_TYPE = 19, 39

# The hardware ignores the 13 bits that TF32 lacks.
_WIDEN = {
    "tf32": "as_float(as_uint({}) & 0xffffe000u)",
    "f16": "(float)as_half((ushort)({}))",
    "bf16": "as_float((uint)(ushort)({}) << 16)",
}


@dataclass(frozen=True)
class Emulation:
    precision: str
    rows: int

    @property
    def depth(self) -> int:
        return 8 if self.precision == "tf32" else 16

    @property
    def name(self) -> str:
        return f"intel_sub_group_{self.precision}_{self.precision}_matrix_mad_k{self.depth}"

    @property
    def _parameters(self) -> list[tuple[str, int]]:
        a, b = ("float", "float") if self.precision == "tf32" else ("short", "int")
        return [(a, max(1, self.rows * self.depth // LANES)), (b, 8), ("float", self.rows)]

    @property
    def symbol(self) -> str:
        """The name with its parameters, mangled. A vector type that recurs is cited by number."""
        seen: list[str] = []
        symbol = f"_Z{len(self.name)}{self.name}"
        for type_, length in self._parameters:
            code = f"Dv{length}_{type_[0]}" if length > 1 else type_[0]
            symbol += ("S_", "S0_")[seen.index(code)] if code in seen else code
            seen += [code] if length > 1 else []
        return symbol

    @property
    def source(self) -> str:
        (a, a_length), (b, _), (c, _) = self._parameters
        a, c = (f"{t}{n if n > 1 else ''}" for t, n in ((a, a_length), (c, self.rows)))
        widen = _WIDEN[self.precision].format
        sums = []
        for row in range(self.rows):
            products = []
            for k in range(self.depth):
                held, lane = divmod(row * self.depth + k, LANES)
                left = widen(f"a.s{held}" if a_length > 1 else "a")
                right = widen(f"b.s{k}" if self.depth == 8 else f"b.s{k // 2} >> {16 * (k % 2)}")
                products.append(f"sub_group_broadcast({left}, {lane}) * {right}")
            sums.append(" + ".join(products))
        # Inlined at each of a kernel's many calls, it would take seconds to build.
        return (
            f"__attribute__((overloadable, noinline)) {c} {self.name}({a} a, {b}8 b, {c} c) {{\n"
            f"  return ({c})({', '.join(sums)}) + c;\n}}\n"
        )


_EMULATIONS = {
    emulation.symbol: emulation
    for emulation in (Emulation(precision, rows) for precision in _WIDEN for rows in (1, 2, 4, 8))
}


def emulations_for(module: Module) -> list[Emulation]:
    return [_EMULATIONS[symbol] for symbol in imported_functions(module) if symbol in _EMULATIONS]


def source_of(emulations: list[Emulation]) -> str:
    halves = any(emulation.precision == "f16" for emulation in emulations)
    pragma = "#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n" if halves else ""
    return pragma + "".join(emulation.source for emulation in emulations)


def with_calls(module: Module) -> Module:
    """Newer compilers emit an instruction where older ones call a function. This turns it back.

    A module with any such instruction that has no emulation is left as it is.
    """
    uses = list(module.each(_MULTIPLY))
    types = types_of(module)
    results = {operands[0] for operands in uses if operands}
    if not uses or any(len(o) != 7 or o[6] not in _OPERAND_FLAGS for o in uses):
        return module
    if any(types.get(result, OTHER).number != Number("float", 32) for result in results):
        return module
    # Whatever gives a value starts with its type and its id.
    type_of = {
        operands[1]: operands[0]
        for op, operands in module.instructions
        if op > _LAST_TYPE or op in (1, 12)  # OpUndef, OpExtInst
        if op not in (Op.DECORATE, Op.MEMBER_DECORATE) and operands[1:] and operands[0] in types
    }
    bound, functions = module.bound, {}
    signatures: dict[tuple[int, ...], int] = {}
    decorations, declarations, body = [], [], []
    for instruction in module.instructions:
        if instruction.op == _MULTIPLY:
            result, id_, _, *abc, flags = instruction.operands
            emulation = Emulation(_OPERAND_FLAGS[flags], types[result].nbytes // 4)
            if emulation.symbol not in _EMULATIONS or not type_of.keys() >= set(abc):
                return module
            if emulation not in functions:
                function, signature = bound, (result, *(type_of[value] for value in abc))
                functions[emulation], bound = function, bound + 5
                function_type = signatures.setdefault(signature, function + 1)
                linkage = (Decoration.LINKAGE_ATTRIBUTES, *words_of(emulation.symbol), _IMPORT)
                decorations.append(Instruction(Op.DECORATE, (function, *linkage)))
                declarations += _declaration(function, function_type, signature)
            instruction = Instruction(Op.FUNCTION_CALL, (result, id_, functions[emulation], *abc))
        body.append(instruction)
    gone = [(Op.CAPABILITY, (_CAPABILITY,)), (Op.EXTENSION, words_of(_EXTENSION))]
    body = [instruction for instruction in body if instruction not in gone]
    at = next(index for index, (op, _) in enumerate(body) if op == Op.FUNCTION)
    new_types = [Instruction(Op.TYPE_FUNCTION, (id_, *parts)) for parts, id_ in signatures.items()]
    body[at:at] = [*new_types, *declarations]
    at = next(index for index, (op, _) in enumerate(body) if _FIRST_TYPE <= op <= _LAST_TYPE)
    body[at:at] = decorations
    if _LINKAGE not in module.capabilities:
        body.insert(0, Instruction(Op.CAPABILITY, (_LINKAGE,)))
    return replace(module, bound=bound, instructions=tuple(body))


def _declaration(function: int, type_: int, signature: tuple[int, ...]) -> list[Instruction]:
    result, *parameters = signature
    return [
        Instruction(Op.FUNCTION, (result, function, 0, type_)),
        *(
            Instruction(Op.FUNCTION_PARAMETER, (parameter, function + 2 + index))
            for index, parameter in enumerate(parameters)
        ),
        Instruction(Op.FUNCTION_END, ()),
    ]
