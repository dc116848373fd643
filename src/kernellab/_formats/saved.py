"""The kinds of saved launch that `replay` takes, each known by a file in its folder."""

from pathlib import Path
from typing import NamedTuple

from kernellab._model.errors import UsageError


class SavedFormat(NamedTuple):
    """`reader` is a module with `read_recording(replay)`; `device` is the kind that it runs on."""

    marker: str
    reader: str
    device: str


FORMATS = [
    SavedFormat("args_data.json", "kernellab._formats.spirv_dump.reading", "opencl"),
    SavedFormat("bundle.json", "kernellab._formats.cuda_bundle", "cuda"),
]


def format_of(folder: str) -> SavedFormat:
    if not Path(folder).is_dir():
        raise UsageError(f"There is no folder {folder}. Name the one that holds the saved launch.")
    for saved in FORMATS:
        if Path(folder, saved.marker).is_file():
            return saved
    markers = " or ".join(saved.marker for saved in FORMATS)
    below = sorted(p.parent for saved in FORMATS for p in Path(folder).glob(f"*/{saved.marker}"))
    hint = f"Did you mean {below[0]}?" if below else "Name the folder that the launch was saved in."
    raise UsageError(f"{folder} holds no {markers}. {hint}")
