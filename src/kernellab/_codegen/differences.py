"""How two kernels differ, and which kernels of two binaries are to be compared."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest

from kernellab._binaries.elf import constants_of
from kernellab._codegen.alignment import Alignment, align
from kernellab._codegen.code import Code
from kernellab._codegen.findings import Context, findings_of


@dataclass(frozen=True, eq=False)
class Difference:
    """`where` names the case, the target and so on, as far as it takes to tell it from others."""

    where: str
    left: Code
    right: Code

    @cached_property
    def alignment(self) -> Alignment:
        return align(self.left.instructions, self.right.instructions)

    @cached_property
    def findings(self) -> tuple[dict[str, str], dict[str, str]]:
        return (
            findings_of(self.left, Context(rival=self.right)),
            findings_of(self.right, Context(rival=self.left)),
        )

    @cached_property
    def beside_instructions(self) -> list[str]:
        """What else differs. The grid is left out, since it may follow the GPU at hand."""
        ours, theirs = _properties(self.left), _properties(self.right)
        return [name for name in ours if ours[name] != theirs[name]]

    @property
    def same(self) -> bool:
        return self.alignment.same and not self.beside_instructions


def _properties(code: Code) -> dict[str, object]:
    binary = code.binary
    used, launch = binary.resources, binary.launch
    last_stage = list(binary.stages.values())[-1:]
    return {
        "registers": used and used.registers,
        "stack": used and used.spill_bytes,
        "shared memory": used and used.shared_bytes,
        "block": launch and (launch.block, launch.cluster),
        "constants": constants_of(binary.stages["cubin"], binary.name) if code.is_sass else None,
        "bytes": None if code.instructions else last_stage,
    }


def pair_kernels(
    left: Sequence[Code], right: Sequence[Code]
) -> Iterator[tuple[Code | None, Code | None]]:
    """Those of one name first. Of the rest, the largest goes with the largest."""
    others, unpaired = list(right), []
    for code in left:
        if twin := next((c for c in others if c.binary.name == code.binary.name), None):
            others.remove(twin)
            yield code, twin
        else:
            unpaired.append(code)

    def by_weight(codes: list[Code]) -> list[Code]:
        return sorted(codes, key=lambda c: (not c.all_of("matrix"), -len(c.instructions)))

    yield from zip_longest(by_weight(unpaired), by_weight(others))
