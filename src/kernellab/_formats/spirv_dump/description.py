"""args_data.json, in every version: the launch and the list of arguments."""

import re
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, field

from kernellab._files.reading import Pairs, read_json
from kernellab._model.errors import UsageError

FILE_NAME = "args_data.json"
MAX_FILE_BYTES = 1 << 20
MAX_ARGUMENTS = 256

Count = Annotated[int, Meta(ge=1, lt=2**31)]


class Argument(Struct, frozen=True):
    type: Literal["tensor", "scalar"]
    name: str = ""
    ctype: str = ""
    dtype: str = ""
    value: bool | int | float | None = None


class Description(Struct, frozen=True):
    x: Count = field(name="gridx")
    y: Count = field(name="gridy")
    z: Count = field(name="gridz")
    num_warps: Count
    threads_per_warp: Count
    shared_memory: Annotated[int, Meta(ge=0, lt=2**31)]
    kernel_name: str
    spv_name: str
    argument_list: Annotated[list[Argument], Meta(max_length=MAX_ARGUMENTS)]
    build_flags: str = ""

    @property
    def threads(self) -> int:
        return self.num_warps * self.threads_per_warp

    @property
    def tensor_names(self) -> list[str]:
        return [argument.name for argument in self.argument_list if argument.type == "tensor"]


def read_description(folder: Path) -> Description:
    path = inside(folder, FILE_NAME)
    plain = read_json(path, MAX_FILE_BYTES, _tidied)
    try:
        return msgspec.convert(plain, Description, strict=False)
    except msgspec.ValidationError as error:
        why = re.sub(r"\bgrid([xyz])\b", lambda found: f"grid{found[1].upper()}", str(error))
        raise UsageError(f"{path}: {why.replace('`$.', '`')}. Correct it, or dump again.") from None


def _tidied(pairs: Pairs) -> Pairs:
    """The letter case of keys and types means nothing, and an empty value is none."""
    for spelling, value in pairs:
        key = spelling.strip().lower()
        if isinstance(value, str):
            value = value.strip().lower() if key in ("type", "ctype", "dtype") else value.strip()
        if value not in (None, ""):
            yield key, value


def inside(folder: Path, name: str) -> Path:
    """A dump may come from anyone, so neither its names nor its links may lead out of it."""
    try:
        if (folder / name).resolve().is_relative_to(folder.resolve()):
            return folder / name
    except (OSError, RuntimeError, ValueError):
        raise UsageError(f"{folder}: {name!r} cannot be the name of a file.") from None
    raise UsageError(f"{folder}: {name!r} leads out of the dump's folder. Put the file inside it.")
