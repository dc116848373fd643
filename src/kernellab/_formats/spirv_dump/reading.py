"""A dump's folder as a SavedLaunch."""

import re
from collections.abc import Callable
from pathlib import Path

import torch

from kernellab._binaries.spirv.kernel import kernel_interface
from kernellab._binaries.spirv.module import read_module
from kernellab._formats.spirv_dump.arguments import fit_arguments
from kernellab._formats.spirv_dump.description import (
    FILE_NAME,
    Description,
    inside,
    read_description,
)
from kernellab._formats.spirv_dump.tensors import load_tensor
from kernellab._model.binary import Launch
from kernellab._model.errors import UsageError, suggest
from kernellab._model.replay import Replay
from kernellab._replay.saved_launch import SavedLaunch
from kernellab._runtimes.opencl.launching import ALL_SHARED, Program

# Other options of a compiler can load plug-ins and write files.
_PLAIN_FLAG = re.compile(r"-(cl|ze)-[\w=.-]+|-[gw]")


def read_recording(replay: Replay) -> SavedLaunch:
    folder = Path(replay.folder)
    description = read_description(folder)
    own = _own_program(folder, description)
    tensors = _tensors(folder, description)
    pairs = zip(own.interface.parameters, own.arguments, strict=False)
    writable = {argument for parameter, argument in pairs if parameter.may_be_written}
    written = [name for name in tensors if name in writable]
    outputs = written if replay.outputs is None else [n.removesuffix(".pt") for n in replay.outputs]
    for name in outputs:
        if name not in tensors:
            raise UsageError(f"{folder} has no tensor '{name}'. {suggest(name, tensors)}")
    replay.require_a_file_for_each(outputs)
    expected = {
        name: _expected(replay.find(file), name, tensors[name])
        for name, file in zip(outputs, replay.expected, strict=False)
    }
    kernels: dict[str, Callable[..., None]] = {description.spv_name: own}
    for other in replay.others:
        name = other if other not in kernels else f"{other}#{len(kernels) + 1}"
        kernels[name] = _other_program(Path(other), folder, description)
    return SavedLaunch(description.kernel_name, tensors, written, outputs, expected, kernels)


def _tensors(folder: Path, description: Description) -> dict[str, torch.Tensor]:
    tensors = {}
    for argument in (a for a in description.argument_list if a.type == "tensor"):
        path = inside(folder, f"{argument.name}.pt")
        if not (argument.name.isidentifier() and argument.name.isascii()):
            raise UsageError(
                f"{folder / FILE_NAME}: a tensor is named {argument.name!r}. "
                "Give it and its file a name such as tensor_0."
            )
        tensors[argument.name] = tensor = load_tensor(path)
        stated = vars(torch).get(argument.dtype.removeprefix("torch."))
        if isinstance(stated, torch.dtype) and stated.to_real() != tensor.dtype:
            raise UsageError(
                f"{path} holds {tensor.dtype}, and {FILE_NAME} says {stated}. "
                "They must come from the same launch."
            )
    if not any(tensor.numel() for tensor in tensors.values()):
        raise UsageError(f"{folder / FILE_NAME} lists no tensor with elements: nothing to replay.")
    return tensors


def _expected(path: Path, name: str, output: torch.Tensor) -> torch.Tensor:
    tensor = load_tensor(path)
    for what, theirs, ours in (
        ("Size", list(tensor.shape), list(output.shape)),
        ("Dtype", tensor.dtype, output.dtype),
    ):
        if theirs != ours:
            raise UsageError(
                f"{what} mismatch: {path} is {theirs}, and '{name}' is {ours}. "
                "Name the output that it belongs to with --outputs."
            )
    return tensor


def _own_program(folder: Path, description: Description) -> Program:
    module = read_module(inside(folder, description.spv_name))
    interface = kernel_interface(module, description.kernel_name)
    for key, dumped, stated in (
        ("threads_per_warp", description.threads_per_warp, interface.subgroup_size),
        ("num_warps × threads_per_warp", description.threads, interface.threads),
    ):
        if stated not in (None, dumped):
            raise UsageError(
                f"{folder / FILE_NAME}: {key} is {dumped}, and {module.origin} was compiled for "
                f"{stated}. They must come from the same launch."
            )
    flags = description.build_flags.split()
    for flag in (flag for flag in flags if not _PLAIN_FLAG.fullmatch(flag)):
        raise UsageError(
            f"{folder / FILE_NAME}: build_flags holds {flag!r}. Only options that begin with "
            "-cl- or -ze-, and -g and -w, are passed to a compiler. Take it out."
        )
    grid = (description.x, description.y, description.z)
    launch = Launch(grid, (description.threads, 1, 1), description.shared_memory)
    arguments = fit_arguments(description, interface, module.origin)
    return Program(module, interface, flags, launch, arguments, [])


def _other_program(path: Path, folder: Path, description: Description) -> Program:
    """It gets the dump's arguments. Its launch is that of its own dump, if it lies in one."""
    path = path.expanduser() if path.expanduser().exists() else folder / path
    if (path.parent / FILE_NAME).is_file():
        theirs = read_description(path.parent)
        if theirs.spv_name == path.name:
            program = _own_program(path.parent, theirs)
            program.arguments = fit_arguments(description, program.interface, str(path))
            return program
    module = read_module(path)
    has_name = any(entry.name == description.kernel_name for entry in module.entry_points)
    interface = kernel_interface(module, description.kernel_name if has_name else None)
    threads, notes = interface.threads or description.threads, []
    if threads != description.threads:
        notes.append(f"It runs with the {threads} threads a group that it was compiled for.")
    if any(parameter.kind == "shared" for parameter in interface.parameters):
        notes.append(
            "A module does not say how much shared memory it needs, so it gets all that there "
            f"is, which may slow it. Put its own {FILE_NAME} beside it."
        )
    launch = Launch((description.x, description.y, description.z), (threads, 1, 1), ALL_SHARED)
    arguments = fit_arguments(description, interface, module.origin)
    return Program(module, interface, description.build_flags.split(), launch, arguments, notes)
