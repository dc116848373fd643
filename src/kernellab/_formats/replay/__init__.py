"""The kinds of saved launch that `replay` takes, each known by a file in its folder."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from kernellab._formats.spirv_dump.description import FILE_NAME, inside, read_description
from kernellab._model.errors import UsageError
from kernellab._replay.bundle.manifest import CUBIN, MANIFEST, MEMORY


class SavedFormat(NamedTuple):
    """`reader` is a module with `read_recording(replay)`; `device` is the kind that it runs on."""

    marker: str
    reader: str
    device: str
    files: Callable[[Path], list[Path]]


def _files_of_a_dump(folder: Path) -> list[Path]:
    dump = read_description(folder)
    names = [FILE_NAME, dump.spv_name, *(f"{name}.pt" for name in dump.tensor_names)]
    return [folder / name for name in names if inside(folder, name)]


def _files_of_a_bundle(folder: Path) -> list[Path]:
    return [folder / name for name in (MANIFEST, CUBIN, MEMORY)]


KINDS = [
    SavedFormat(FILE_NAME, "kernellab._formats.spirv_dump.reading", "opencl", _files_of_a_dump),
    SavedFormat(MANIFEST, f"{__name__}.cuda_bundle", "cuda", _files_of_a_bundle),
]


def kind_of(folder: str) -> SavedFormat:
    if not Path(folder).is_dir():
        raise UsageError(f"There is no folder {folder}. Name the one that holds the saved launch.")
    for saved in KINDS:
        if Path(folder, saved.marker).is_file():
            return saved
    markers = " or ".join(saved.marker for saved in KINDS)
    below = sorted(p.parent for saved in KINDS for p in Path(folder).glob(f"*/{saved.marker}"))
    hint = f"Did you mean {below[0]}?" if below else "Name the folder that the launch was saved in."
    raise UsageError(f"{folder} holds no {markers}. {hint}")
