"""The code of one proc, as `compile` shows it."""

import re

from kernellab._binaries.symbols import unmangled
from kernellab._frontends.exo.building import Library
from kernellab._frontends.exo.procs import Proc
from kernellab._model.binary import TARGETS, Binary, Target
from kernellab._model.errors import Unsupported
from kernellab._toolchains import cuobjdump


def binaries_of(library: Library, proc: Proc, target: Target | None) -> list[Binary]:
    """With no `target`, it is the first that the source's name states."""
    texts = {
        suffix: (library.folder / name).read_bytes()
        for suffix in ("c", "cuh")
        if (name := f"{library.source.stem}.{suffix}") in library.files
    }
    architecture = library.architecture
    if not architecture or not library.is_on_gpu(proc):
        return [Binary(name=proc.name, language="exo", target="cpu", stages=texts)]
    target = target or TARGETS[architecture.targets[0]]
    if not architecture.runs_on(target.sm):
        raise Unsupported(f"It requires {architecture.requires}.")
    fitting = [name for name in architecture.targets if TARGETS[name].sm // 10 == target.sm // 10]
    if not fitting:
        raise Unsupported(f"For {target} it holds only PTX, which the GPU's driver compiles.")
    ptx = (library.folder / "device.ptx").read_bytes()
    stages = {**texts, "ptx": ptx, "cubin": (library.folder / f"{fitting[0]}.cubin").read_bytes()}
    entries = re.findall(r"\.entry (\w+)\(", ptx.decode(errors="replace"))
    # Exo-GPU names kernels after their procs. Which others a proc launches shows only on a GPU.
    own = [e for e in entries if re.fullmatch(rf"exo_deviceFunction\d+_{proc.name}", unmangled(e))]
    return [
        cuobjdump.completed(
            Binary(name=symbol, language="exo", target=target.name, stages=stages), target
        )
        for symbol in own or entries
    ]
