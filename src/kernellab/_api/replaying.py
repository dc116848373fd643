"""replay."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from kernellab._api.keywords import ReplayKeywords, read_request
from kernellab._api.running import run
from kernellab._files.writing import StrPath, require_writable
from kernellab._formats.replay import kind_of
from kernellab._formats.replay.bundles import bundle_in
from kernellab._model.dtypes import dtype_name, plain_dtype
from kernellab._model.errors import UsageError
from kernellab._model.options import Request
from kernellab._model.replay import Replay, Tolerance
from kernellab._results.result import Result
from kernellab._session.items import WorkItem
from kernellab._session.session import Session
from kernellab._toolchains.programs import has_cuda_driver

if TYPE_CHECKING:
    from typing_extensions import Unpack

Names = StrPath | Sequence[StrPath]


def replay(
    folder: StrPath,
    *others: StrPath,
    outputs: Names | None = None,
    verify: Names | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    dtype: object = None,
    profile: bool = False,
    out: StrPath | None = None,
    **options: Unpack[ReplayKeywords],
) -> Result:
    """Runs a saved launch without the program that made it.

    Args:
        folder: A bundle, a folder with one bundle, or a dump of Triton for Intel GPUs.
        others: Binaries to put in the saved one's place, and to compare in answer and time.
        outputs: The tensors to judge and to write. Left out, all that the kernel may write.
        verify: A file of expected values for each output, in the folder or anywhere else.
        rtol, atol: A fixed tolerance, in the place of the lab's tolerance.
        dtype: Of a bundle's outputs that it knows only as bytes.
        profile: Whether to time it.
        out: A folder to write the saved kernel's outputs to.
        options: `device`, `timeout`, `json`, `csv`, `html`, `on`, and `bench`'s `cache`,
            `timer`, `precision`, `band`, `budget`, `warmup` and `rounds`.
    """
    is_fixed = rtol is not None or atol is not None
    asked = Replay(
        folder=str(bundle_in(folder) or os.path.expanduser(folder)),
        others=[os.fspath(other) for other in others],
        outputs=None if outputs is None else listed(outputs),
        expected=listed(verify or []),
        tolerance=Tolerance(float(rtol or 0), float(atol or 0)) if is_fixed else None,
        out=None if out is None else os.path.expanduser(out),
        dtype=None if dtype is None else plain_dtype(dtype_name(dtype), "replay").name,
    )
    if asked.outputs == []:
        raise UsageError(
            "With no outputs there is nothing to judge. Name one, or leave --outputs out."
        )
    return run_replay(asked, profile or bool(others), dict(options))


def run_replay(asked: Replay, profile: bool, keywords: dict[str, Any]) -> Result:
    saved = kind_of(asked.folder)
    keywords = {**keywords, "device": keywords.get("device") or saved.device}
    request = read_request("bench" if profile else "check", None, [], keywords, "replay")
    options = request.options
    if str(options.device).partition(":")[0] != saved.device:
        raise UsageError(f"{asked.folder} runs on {saved.device}. Leave --device out.")
    if asked.out:
        require_writable(Path(asked.out, "output.pt"))
        if Path(asked.out).resolve() == Path(asked.folder).resolve():
            raise UsageError("The outputs would replace the saved tensors. Choose another --out.")
    if saved.device == "cuda":
        _require_replayable(asked, elsewhere=bool(options.on))
    elif asked.dtype:
        raise UsageError(f"--dtype is for bundles, and {asked.folder} is a dump.")

    def work(request: Request, session: Session) -> Result:
        folder, loader = Path(asked.folder), "kernellab._formats.replay.loading:load"
        files = dict.fromkeys(saved.files(folder), folder) if options.on else {}
        item = WorkItem(None, [], options, loader=loader, replay=asked, by_place=files)
        result = session.run(request.command, [item])
        # Nothing says how much of its tensors a saved kernel moves, so it is given no rate.
        changes = {"again": _again(asked, options.on), "bytes": None, "seed": None, "dtype": None}
        return result._holding([msgspec.structs.replace(each, **changes) for each in result.runs])

    return run(request, work)


def _require_replayable(asked: Replay, elsewhere: bool) -> None:
    """A bad file is the first thing to say, on a machine without a GPU too."""
    from kernellab._replay.bundle.folder import read_launch
    from kernellab._replay.bundle.rebuilt import candidates

    folder, has_gpu = Path(asked.folder), elsewhere or has_cuda_driver()
    manifest, cubin = read_launch(folder, with_memory=not has_gpu)
    candidates(manifest, cubin, folder, asked.others)
    if not has_gpu:
        raise UsageError(
            f"{folder} is whole, but a replay needs an NVIDIA GPU like the one that it was "
            f"captured on, an sm_{manifest.origin.sm}. `kernellab compile` and `diff` need none."
        )


def listed(names: Names) -> list[str]:
    """A text may hold several, parted by commas. "skip" stands for none."""
    items = [names] if isinstance(names, str | os.PathLike) else names
    words = [
        word.strip()
        for item in items
        for word in (item.split(",") if isinstance(item, str) else [os.fspath(item)])
    ]
    return [word for word in words if word and word.lower() != "skip"]


def _again(asked: Replay, on: str | None) -> str:
    words = ["kernellab", "replay", asked.folder, *asked.others]
    for flag, names in (("--outputs", asked.outputs), ("--verify", asked.expected)):
        words += [flag, ",".join(names)] if names else []
    words += ["--dtype", asked.dtype] if asked.dtype else []
    if tolerance := asked.tolerance:
        words += ["--rtol", f"{tolerance.rtol:g}", "--atol", f"{tolerance.atol:g}"]
    return shlex.join([*words, *(["--on", on] if on else [])])
