"""A bundle's folder as a SavedLaunch."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from kernellab._binaries.symbols import kernel_name
from kernellab._formats.spirv_dump.tensors import load_tensor
from kernellab._model.dtypes import DTYPES
from kernellab._model.errors import Unsupported, UsageError, suggest
from kernellab._model.replay import Replay
from kernellab._replay.bundle.folder import read_bundle
from kernellab._replay.bundle.manifest import Buffer, Manifest, relocated
from kernellab._replay.bundle.rebuilt import Candidate, candidates
from kernellab._replay.saved_launch import Captured, SavedLaunch, memory_of
from kernellab._runtimes.cuda.driver import CudaError
from kernellab._runtimes.cuda.launching import LoadedKernel


@dataclass
class _Kernel:
    candidate: Candidate

    @cached_property
    def _loaded(self) -> LoadedKernel:
        manifest = self.candidate.manifest
        try:
            loaded = LoadedKernel(self.candidate.cubin, manifest.kernel)
        except CudaError as error:
            if error.name not in ("CUDA_ERROR_NO_BINARY_FOR_GPU", "CUDA_ERROR_INVALID_SOURCE"):
                raise
            major, minor = torch.cuda.get_device_capability()
            raise Unsupported(
                f"Its cubin is not for this GPU, an sm_{major}{minor}. The launch was captured "
                f"on an sm_{manifest.origin.sm} ({manifest.origin.card})."
            ) from None
        loaded.configure(manifest.settings)
        for name, value in manifest.constants.items():
            loaded.set_variable(name, bytes.fromhex(value))
        return loaded

    def __call__(self, **tensors: torch.Tensor) -> None:
        manifest = self.candidate.manifest
        addresses = {name: tensor.data_ptr() for name, tensor in tensors.items()}
        arguments = [relocated(argument, addresses) for argument in manifest.arguments]
        self._loaded.launch(manifest.launch, arguments, manifest.attributes)


def read_recording(replay: Replay) -> SavedLaunch:
    folder = Path(replay.folder)
    bundle = read_bundle(folder)
    manifest, buffers = bundle.manifest, {b.name: b for b in bundle.manifest.buffers}
    before = {name: torch.from_numpy(bundle.before[name]) for name in buffers}
    after = dict(before)
    for name, changed in bundle.after.items():
        after[name] = before[name].clone()
        after[name][slice(*buffers[name].changed or ())] = torch.from_numpy(changed)

    changed_ones = [n for n, b in buffers.items() if b.changed or b.pointers != b.pointers_after]
    outputs = changed_ones or list(buffers)
    outputs = outputs if replay.outputs is None else replay.outputs
    for name in outputs:
        if name not in buffers:
            raise UsageError(f"{folder} has no buffer '{name}'. {suggest(name, buffers)}")
    replay.require_a_file_for_each(outputs)
    types = {
        name: _type_of(buffer, replay.dtype, name in outputs) for name, buffer in buffers.items()
    }
    for name, file in zip(outputs, replay.expected, strict=False):
        wanted = load_tensor(replay.find(file))
        after[name] = _overlaid(after[name], wanted, _start_of(name, manifest), name, file)
        types[name] = wanted.dtype if len(after[name]) % wanted.itemsize == 0 else types[name]

    judged = buffers if replay.outputs is None and not replay.expected else outputs
    expected = {name: after[name].view(types[name]) for name in judged}
    found = candidates(manifest, bundle.cubin, folder, replay.others)
    untyped = [n for n in outputs if not buffers[n].dtype and types[n] == torch.uint8]
    return SavedLaunch(
        kernel_name(manifest.kernel),
        {name: before[name].view(types[name]) for name in buffers},
        list(buffers),
        outputs,
        expected if replay.expected or not manifest.fault else {},
        {name: _Kernel(candidate) for name, candidate in found.items()},
        Captured(
            manifest,
            bundle.cubin,
            {name: candidate.notes for name, candidate in found.items()},
            untyped,
        ),
    )


def _type_of(buffer: Buffer, given: str | None, is_output: bool) -> torch.dtype:
    dtype = DTYPES[buffer.dtype or (is_output and given) or "u8"]
    found: torch.dtype = getattr(torch, dtype.torch_name)
    return torch.uint8 if buffer.nbytes % dtype.itemsize else found


def _start_of(name: str, manifest: Manifest) -> int:
    pointers = [pointer for argument in manifest.arguments for pointer in argument.pointers]
    pointers += [pointer for buffer in manifest.buffers for pointer in buffer.pointers]
    return min((pointer.offset for pointer in pointers if pointer.buffer == name), default=0)


def _overlaid(
    memory: torch.Tensor, wanted: torch.Tensor, start: int, name: str, file: str
) -> torch.Tensor:
    """The file's tensor lies where the first pointer into the buffer leads."""
    content = memory_of(wanted).view(torch.uint8)
    if len(content) != len(memory) - start:
        raise UsageError(
            f"Size mismatch: {file} has {len(content):,} bytes, and '{name}' has "
            f"{len(memory) - start:,}. Name the output that it belongs to with --outputs."
        )
    return torch.cat([memory[:start], content])
