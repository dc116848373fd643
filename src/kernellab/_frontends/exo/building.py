"""A source to a library, in two steps that are each taken only if their inputs changed."""

import contextlib
import fcntl
import itertools
import os
import platform
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from kernellab._files.writing import cache_folder, write_atomically
from kernellab._frontends.exo.architectures import Architecture, architecture_of
from kernellab._frontends.exo.procs import Proc, read_procs
from kernellab._frontends.exo.record import (
    FILENAME,
    SCHEMA,
    Record,
    Step,
    compiled_step,
    generated_step,
    read_record,
    sha,
    write_record,
)
from kernellab._model.errors import UsageError
from kernellab._toolchains import exo, nvcc
from kernellab._toolchains.cache import digest

_CODE = (".h", ".c", ".cuh", ".cu")
_IS_CUDA = re.compile(r"__global__|<<<|#\s*include\s*[<\"]cuda")
_ADDITION = f"\n#include <cuda_runtime.h>\n{nvcc.LAST_ERROR_SOURCE}"  # Exo drops launch errors.


@dataclass(frozen=True, eq=False)
class Library:
    """
    Attributes:
        files: All that was built, with the hash of each.
        architecture: None for plain C.
    """

    source: Path
    folder: Path
    files: dict[str, str]
    procs: dict[str, Proc]
    architecture: Architecture | None

    @property
    def path(self) -> Path:
        return self.folder / next(name for name in self.files if name.endswith(".so"))

    def is_on_gpu(self, proc: Proc) -> bool:
        """Exo-GPU knows its memories. To PyPI's Exo all is DRAM, whatever it launches."""
        if f"{self.source.stem}.cu" not in self.files:
            return self.architecture is not None
        return not all(p.memory.startswith("DRAM") for p in proc.parameters if p.is_data)


def manifest_of(source: Path) -> Path:
    """For a link, a manifest that is generated lands beside the file itself."""
    beside, real = Path(f"{source}.json"), Path(f"{source.resolve()}.json")
    return beside if beside.exists() else real


def current_library(source: Path, folder: Path) -> Library | None:
    """None if something must be built first."""
    record = read_record(folder)
    if not record or not _is_generated(record, source, folder) or not record.compiled:
        return None
    architecture = _architecture(source, folder)
    if not record.compiled.holds(source, folder, _key(record.generated, architecture)):
        return None
    header, code = (_text(folder / f"{source.stem}{suffix}") for suffix in (".h", ".c"))
    files = record.generated.outputs | record.compiled.outputs
    return Library(source, folder, files, read_procs(header, code), architecture)


def build(source: Path, folder: Path) -> Library:
    """Raises CompileError, or Unsupported for want of a program."""
    architecture_of(source)
    record, library = read_record(folder), current_library(source, folder)
    if library and record and not record.generated.must_run_again:
        return library
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / ".lock").open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            record = read_record(folder)
            is_stale = not record or not _is_generated(record, source, folder)
            if not record or is_stale or record.generated.must_run_again:
                record = _generate(source, folder, record.compiled if record else None)
                write_record(folder, record)
            if not current_library(source, folder):
                write_record(folder, replace(record, compiled=_compile(source, folder, record)))
            library = current_library(source, folder)
    except OSError as error:
        raise UsageError(f"Cannot build in {folder}: {error.strerror}. Make it writable.") from None
    if library:
        return library
    raise UsageError(f"{source} changed while it was built. Run the command again.")


def _is_generated(record: Record, source: Path, folder: Path) -> bool:
    is_lost = record.writes_manifest and not manifest_of(source).exists()
    return not is_lost and record.generated.holds(source, folder, source.name)


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""


def _architecture(source: Path, folder: Path) -> Architecture | None:
    is_cuda = (folder / f"{source.stem}.cu").exists()
    is_cuda = is_cuda or bool(_IS_CUDA.search(_text(folder / f"{source.stem}.c")))
    return architecture_of(source) if is_cuda else None


def _key(generated: Step, architecture: Architecture | None) -> str:
    """Code for the CPU is tuned to the processor that builds it."""
    flags = [os.environ.get(name, "") for name in nvcc.FLAG_VARIABLES]
    aim = [architecture.flag, flags] if architecture else _processor()
    return digest(sorted(generated.outputs.items()), platform.machine(), aim)


def _processor() -> str:
    found = re.search(r"^(?:flags|Features)\s*:(.*)", _text(Path("/proc/cpuinfo")), re.MULTILINE)
    return found[1] if found else ""


def _written_at(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None


@contextlib.contextmanager
def _scratch() -> Iterator[Path]:
    """A folder in which exocc keeps its own builds, and that no other exocc is using."""
    for slot in itertools.count():
        folder = cache_folder() / "exo" / f"{digest(str(exo.require('exocc')))}-{slot}"
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / ".lock").open("ab") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            yield folder
            return


def _generate(source: Path, folder: Path, compiled: Step | None) -> Record:
    before, text = _written_at(manifest_of(source)), sha(source)
    with tempfile.TemporaryDirectory(prefix="kernellab-") as name, _scratch() as scratch:
        reads = exo.generate(source, Path(name), scratch)
        (folder / FILENAME).unlink(missing_ok=True)
        outputs = []
        for file in (f"{source.stem}{suffix}" for suffix in _CODE):
            (folder / file).unlink(missing_ok=True)
            if (Path(name) / file).exists():
                write_atomically(folder / file, (Path(name) / file).read_bytes())
                outputs.append(folder / file)
    step = generated_step(source, reads, outputs)
    step = replace(step, inputs={**step.inputs, source.name: text})
    return Record(SCHEMA, step, _written_at(manifest_of(source)) != before, compiled)


def _compile(source: Path, folder: Path, record: Record) -> Step:
    architecture = _architecture(source, folder)
    with tempfile.TemporaryDirectory(prefix="kernellab-") as name:
        work = Path(name).resolve()
        for file in record.generated.outputs:
            (work / file).write_bytes((folder / file).read_bytes())
        code, library = work / f"{source.stem}.c", work / "library.so"
        if architecture:
            products, included = _for_cuda(source, code, library, architecture)
        else:
            products, included = {}, exo.compile_for_cpu(code, library, source.parent)
        # A process that loaded an earlier library would be given it again under the same name.
        products[f"lib{sha(library)[:16]}.so"] = library
        for stale in folder.glob("lib*.so"):
            stale.unlink()
        for file, product in products.items():
            write_atomically(folder / file, product.read_bytes())
        key = _key(record.generated, architecture)
        compilers = ["g++", *["nvcc"] * bool(architecture)]
        return compiled_step(source, included, work, [folder / n for n in products], key, compilers)


def _for_cuda(
    source: Path, code: Path, library: Path, architecture: Architecture
) -> tuple[dict[str, Path], list[Path]]:
    work, has_device_file = code.parent, code.with_suffix(".cu").exists()
    device, host = work / "device.cu", work / "host.c"
    device.write_text(f'#include "{code.name}{"u" * has_device_file}"\n{_ADDITION}')
    host.write_text(f'#include "{code.name}"\n')
    included = exo.compile_for_cuda(
        device, host if has_device_file else None, library, source.parent, architecture.flag
    )
    products = {"device.ptx": next(work.glob("device*.ptx"))}
    for target in architecture.targets:
        cubins = [*work.glob(f"device*{target}.cubin"), *work.glob("device*.cubin")]
        products[f"{target}.cubin"] = cubins[0]
    return products, included
