"""Other cubins in the place of a bundle's own."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from kernellab._binaries.cubin import interface_of, variables_of
from kernellab._binaries.elf import kernels_in
from kernellab._files.reading import read_at_most
from kernellab._model.errors import UsageError, suggest
from kernellab._replay.bundle.folder import MAX_CUBIN_BYTES, read_launch
from kernellab._replay.bundle.manifest import CUBIN, MANIFEST, Manifest


class Candidate(NamedTuple):
    """`manifest` is the bundle's, with the symbol and the launch that this cubin needs."""

    cubin: bytes
    manifest: Manifest
    notes: list[str]


def candidates(
    manifest: Manifest, cubin: bytes, folder: Path, others: Sequence[str]
) -> dict[str, Candidate]:
    own = Candidate(cubin, manifest, [])
    found = {CUBIN: own}
    for other in others:
        path = Path(other).expanduser()
        path = path if path.exists() or not (folder / path).exists() else folder / path
        name = other if other not in found else f"{other}#{len(found) + 1}"
        found[name] = _of_bundle(path, own) if (path / MANIFEST).is_file() else _of_file(path, own)
    return found


def _of_bundle(folder: Path, own: Candidate) -> Candidate:
    """It brings its own launch, and gets the first bundle's arguments."""
    theirs, cubin = read_launch(folder)
    _require_same_parameters(cubin, theirs.kernel, str(folder), own)
    taken = ("kernel", "launch", "attributes", "settings", "constants")
    return Candidate(cubin, replace(own.manifest, **{n: getattr(theirs, n) for n in taken}), [])


def _of_file(path: Path, own: Candidate) -> Candidate:
    cubin, manifest, notes = read_at_most(path, MAX_CUBIN_BYTES), own.manifest, []
    kernels = kernels_in(cubin, str(path))
    if manifest.kernel not in kernels and len(kernels) > 1:
        raise UsageError(
            f"{path} has {len(kernels)} kernels, and none is {manifest.kernel[:200]}. "
            f"Build it with only one. {suggest(manifest.kernel, kernels)[:400]}"
        )
    symbol = manifest.kernel if manifest.kernel in kernels else next(iter(kernels))
    _require_same_parameters(cubin, symbol, str(path), own)
    launch, block = manifest.launch, interface_of(cubin, symbol).block
    # cuTile's kernels are launched with one thread, and the driver puts in what they need.
    if block and block != launch.block == interface_of(own.cubin, manifest.kernel).block:
        launch = replace(launch, block=block)
        notes.append(f"It runs with the block that it was compiled for, {block}.")
    if launch.shared_bytes:
        notes.append(
            f"It gets the bundle's grid and {launch.shared_bytes:,} bytes of dynamic shared "
            "memory. If it needs others, capture it too, and name that bundle in its place."
        )
    names = {variable.name for variable in variables_of(cubin, str(path))}
    constants = {name: value for name, value in manifest.constants.items() if name in names}
    # The other settings may be fixed by the compiler, and so are its own.
    settings = {name: v for name, v in manifest.settings.items() if v and "required" not in name}
    changes = {"kernel": symbol, "launch": launch, "constants": constants, "settings": settings}
    return Candidate(cubin, replace(manifest, **changes), notes)


def _require_same_parameters(cubin: bytes, symbol: str, label: str, own: Candidate) -> None:
    theirs = [slot.nbytes for slot in interface_of(cubin, symbol, label).slots]
    ours = [len(argument.value) // 2 for argument in own.manifest.arguments]
    if theirs != ours:
        raise UsageError(
            f"{label} takes parameters of {theirs} bytes, and the captured kernel of {ours}. "
            "Build it with the same parameters and specialisation."
        )
