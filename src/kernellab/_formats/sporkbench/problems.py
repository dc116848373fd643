"""The Problem that `DIR:NAME` stands for, with an Impl for each proc and K_split."""

import re
from functools import partial

import torch

from kernellab._binaries import launch_log
from kernellab._formats.sporkbench import cublas
from kernellab._formats.sporkbench.folder import (
    Member,
    build_folder,
    problems_of,
    sources_in,
    split_reference,
)
from kernellab._formats.sporkbench.manifest import NO_LIMIT, TENSORS, Entry
from kernellab._formats.sporkbench.sweeps import default_cases
from kernellab._frontends.exo.building import current_library
from kernellab._jobs.problems import LoadedProblem
from kernellab._jobs.records import ProblemRef
from kernellab._launch.exo import Caller, caller, remembered
from kernellab._model.errors import UsageError, suggest
from kernellab._model.formula import MAX_CHARACTERS
from kernellab._model.options import Options
from kernellab._model.problem import Impl, Problem

_TORCH_TYPES = {"f32": torch.float32, "f16": torch.float16}


def load(ref: ProblemRef, options: Options, *_: object) -> LoadedProblem:
    """Sources that are not built are passed over."""
    if not (found := split_reference(str(ref.problem))):
        raise UsageError(f"{ref.problem} has no Exo source. Name a folder that has.")
    root, name = found
    libraries = (current_library(s, build_folder(root, s)) for s in sources_in(root))
    problems = problems_of(filter(None, libraries))
    if name is None or name not in problems:
        hint = suggest(name or "", problems) if problems else f"Run: kernellab compile {root}"
        raise UsageError(f"Name a problem of {root}, as in {root.name}:NAME. {hint}")
    members, sm = problems[name], _capability(options.device)
    entry, is_on_gpu = members[0].entry, members[0].is_on_gpu
    is_gemm, result = entry.algorithm == "gemm", _TORCH_TYPES[entry.types[2]]
    precision = "tf32" if is_gemm and is_on_gpu and entry.types[0] == "f32" else None
    impls = {n: _impl(m, split, sm) for m in members for n, split in m.variants.items()}
    if is_on_gpu:
        vendor = cublas.gemm if is_gemm else cublas.gemv
        baseline = Impl(vendor, name="cublas", outputs="filled", requires="device == 'cuda'")
    else:
        baseline = Impl(_with_torch, name="torch", outputs="filled", requires="device == 'cpu'")
    problem = Problem(
        lambda a, b: (a.float() @ b.float()).to(result),
        _signature(entry),
        name=name,
        flops="2*L*M*N*K" if is_gemm else "2*M*K",
        cases=default_cases(entry.algorithm, sm if is_on_gpu else None),
        impls={**impls, str(baseline.name): baseline},
        baseline=baseline.name,
        precision="f16" if entry.types[2] == "f16" else precision,
    )
    return LoadedProblem(problem)


def _capability(device: str | None) -> int:
    if (
        not (device or "cuda").startswith("cuda")
        or torch.version.hip
        or not torch.cuda.is_available()
    ):
        return 0
    major, minor = torch.cuda.get_device_capability(device)
    return 10 * major + minor


def _with_torch(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> None:
    if a.dtype == out.dtype:
        torch.matmul(a, b, out=out)
    else:
        torch.matmul(a.to(out.dtype), b.to(out.dtype), out=out)


def _signature(entry: Entry) -> str:
    a, b, c = entry.types
    if entry.algorithm == "gemv":
        return f"A:{a}[M,K] x:{b}[K] -> y:{c}[M]"
    shapes = [
        f"[L,{rows},{columns}]" if major == "row" else f"[L,{columns},{rows}].T"
        for (rows, columns), major in zip(map(tuple, ("MK", "KN", "MN")), entry.majors, strict=True)
    ]
    return f"A:{a}{shapes[0]} B:{b}{shapes[1]} -> C:{c}{shapes[2]}"


def _impl(member: Member, split: int, sm: int) -> Impl:
    architecture = member.library.architecture if member.is_on_gpu else None
    terms = [architecture.requires if architecture else "device == 'cpu'"]
    if not architecture or architecture.runs_on(sm):  # Else no size would help.
        for term in dict.fromkeys(_size_terms(member, split)):
            if len(" and ".join([*terms, term])) <= MAX_CHARACTERS:
                terms.append(term)
    return Impl(partial(_run, member, split), outputs="filled", requires=" and ".join(terms))


def _size_terms(member: Member, split: int) -> list[str]:
    """What the manifest states, and then what the proc asserts, which manifests tend to omit."""
    entry, terms = member.entry, []
    for role, most in entry.maxima.items():
        axis, scale = ("K", split) if role == "K_cluster" else (role, 1)
        if role != "K_split":
            step = entry.divisors[role] * scale
            terms += [f"{axis} % {step} == 0"] if step > 1 else []
            terms += [f"{axis} <= {most * scale}"] if most < NO_LIMIT else []
    meanings = {"K_split": str(split), "K_cluster": f"(K // {split})" if split > 1 else "K"}
    roles = zip(member.proc.parameters, entry.args, strict=True)
    names = {parameter.name: meanings.get(role, role) for parameter, role in roles}
    for text in member.proc.asserts:
        if not re.fullmatch(r"\w+ > 0", text):
            term = re.sub(r"\w+", lambda word: names.get(word[0], word[0]), text)
            terms.append(f"({term})" if " or " in term else term)
    return terms


def _run(member: Member, split: int, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> None:
    # After a case, bench reads the code of all that lost. With dozens of procs that would take
    # longer than the timing, so it is left to `compile` and `diff`, whose tensors are not real.
    if launch_log.current() and a.untyped_storage().device.type == "cuda":
        return
    remembered((member, split), (a, b, out), lambda: _caller(member, split, a, b, out))


def _caller(member: Member, split: int, *tensors: torch.Tensor) -> Caller:
    (a, b, _), entry = tensors, member.entry
    values: dict[str, object] = dict(zip(TENSORS[entry.algorithm], tensors, strict=True))
    values |= {"L": a.shape[0], "M": a.shape[-2], "N": b.shape[-1], "K": a.shape[-1]}
    values |= {"K_split": split, "K_cluster": a.shape[-1] // split}
    return caller(member.library, member.proc, [values[role] for role in entry.args], tensors)
