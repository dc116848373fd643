"""The GPUs that a source is meant for, as the start of its name says."""

import re
from dataclasses import dataclass
from pathlib import Path

from kernellab._files.tracebacks import short_path
from kernellab._model.errors import UsageError, suggest
from kernellab._model.formula import Formula


@dataclass(frozen=True)
class Architecture:
    """`targets` get machine code. Other GPUs that `requires` allows compile its PTX."""

    name: str
    requires: str
    targets: tuple[str, ...]

    def runs_on(self, sm: int) -> bool:
        return bool(Formula(self.requires)({"sm": sm}))

    @property
    def flag(self) -> str:
        virtual = self.targets[0].replace("sm", "compute")
        return f"-gencode=arch={virtual},code=[{','.join(self.targets)},{virtual}]"


ARCHITECTURES = {
    "Sm80": Architecture("Sm80", "sm >= 80", ("sm_80", "sm_90")),
    "Sm90a": Architecture("Sm90a", "sm == 90", ("sm_90a",)),
    "Sm100a": Architecture("Sm100a", "sm == 100", ("sm_100a",)),
}


def is_source(name: str) -> bool:
    return name.startswith("exocc_") and name.endswith(".py")


def architecture_of(source: Path) -> Architecture:
    """A name that states none is taken as Sm80. For code on the CPU it does not matter."""
    found = re.match(r"exocc_(sm_?[0-9]+[a-z]?)(_|$)", source.stem, re.IGNORECASE)
    word = found[1] if found else "Sm80"
    for name, architecture in ARCHITECTURES.items():
        if name.lower() == word.lower().replace("_", ""):
            return architecture
    raise UsageError(
        f"{short_path(str(source))}: '{word}' is no architecture. Rename the file. "
        + suggest(word, ARCHITECTURES)
    )
