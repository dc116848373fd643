"""From the lines of the Triton that Helion generated to the user's, which its comments name."""

import re

from kernellab._codegen.listing import Instruction, Place

_ORIGIN = re.compile(r"\s*# src\[(.+?):(\d{1,9})(?:-\d+)?\]")


def at_their_origins(instructions: list[Instruction], generated: str) -> list[Instruction]:
    """An instruction that no comment accounts for gets no place."""
    origins: dict[int, Place | None] = {}
    origin, follows_a_comment = None, False
    for number, line in enumerate(generated.splitlines(), 1):
        found = _ORIGIN.match(line)
        if found and not follows_a_comment:  # A statement of several lines has several.
            origin = Place(found[1], int(found[2]))
        elif line.startswith("def "):
            origin = None
        origins[number], follows_a_comment = origin, bool(found)
    return [
        each._replace(place=each.place and origins.get(each.place.line)) for each in instructions
    ]
