"""Bundles as the argument of replay, compile and diff."""

import os
from pathlib import Path

from msgspec.structs import replace

from kernellab._binaries.cubin import interface_of
from kernellab._binaries.symbols import kernel_name
from kernellab._model.binary import TARGETS, Binary, Target
from kernellab._model.errors import Unsupported, UsageError
from kernellab._model.options import Options, Request
from kernellab._model.run import Build, Run
from kernellab._replay.bundle.manifest import CUBIN, MANIFEST
from kernellab._results.result import Compilation
from kernellab._session.items import WorkItem
from kernellab._session.session import Session
from kernellab._toolchains import cuobjdump


def bundle_in(given: object) -> Path | None:
    """The folder itself, or the only bundle that `capture` put in it."""
    if not isinstance(given, str | os.PathLike) or not os.path.isdir(os.path.expanduser(given)):
        return None
    folder = Path(given).expanduser()
    if (folder / MANIFEST).exists():
        return folder
    below = sorted(path.parent for path in folder.glob(f"[0-9]*-*/{MANIFEST}"))
    if len(below) > 1:
        raise UsageError(f"{given} holds {len(below)} bundles. Name one, such as {below[0]}.")
    return below[0] if below else None


def binary_of(folder: Path) -> Binary:
    from kernellab._replay.bundle.folder import read_launch

    manifest, cubin = read_launch(folder)
    name = f"sm_{manifest.origin.sm}"
    target = TARGETS.get(name) or Target(name, manifest.origin.sm)
    # cuTile's kernels are launched with one thread, and the driver puts in what they need.
    block = interface_of(cubin, manifest.kernel).block or manifest.launch.block
    binary = Binary(
        name=manifest.kernel,
        language="library",
        target=name,
        stages={"cubin": cubin},
        launch=replace(manifest.launch, block=block) if name in TARGETS else None,
    )
    try:
        return cuobjdump.completed(binary, target)
    except Unsupported as error:
        raise UsageError(f"{folder / CUBIN} cannot be read. {error}") from None


def takes(request: Request) -> bool:
    return request.command == "compile" and bool(bundle_in(request.problem))


def claimed(item: WorkItem) -> None:
    """A bundle is no problem that could be named."""


def run(request: Request, session: Session) -> Compilation:
    """There is nothing to compile: it shows the code that ran."""
    folder = bundle_in(request.problem)
    assert folder
    if request.impls or request.options != Options():
        raise UsageError(
            f"{folder} is a bundle, whose code is compiled already. Name no implementation, "
            "case or target."
        )
    binary = binary_of(folder)
    name = kernel_name(binary.name)
    run = Run(problem=name, case={}, impl="captured", verdict="compiled", device=binary.target)
    return Compilation._of([Build(run, [binary])], {})
