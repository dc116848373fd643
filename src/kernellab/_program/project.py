"""Writes a trace's rows as a project, with one problem for each form that a row's calls take."""

import itertools
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from kernellab._check.encodings import through_held
from kernellab._check.examples.statement import Statement, of_example
from kernellab._files.writing import whole_folder
from kernellab._model.errors import Unsupported, UsageError
from kernellab._model.options import Options
from kernellab._model.signature import TensorParameter, parse_signature
from kernellab._program.call_tree import Value, values_in
from kernellab._program.references import Reference, reference_of
from kernellab._program.units import Unit

_MOST_FORMS = 4
_IMPORTS = "import torch\nimport torch.nn.functional as F\n"
_LOADER = '''

def inputs(case, device):
    """The model's own values, at its own cases."""
    number = [all(case[axis] == own[axis] for axis in AXES) for own in CASES].index(True)
    return load_file(Path(__file__).with_suffix(f".{number}.safetensors"), str(device))
'''


@dataclass
class _Problem:
    """Each case has its calls, of which the first has its tensors."""

    reference: Reference
    statement: Statement
    cases: list[tuple[dict[str, Any], list[Unit]]] = field(default_factory=list)


def write_project(
    rows: list[list[Unit]], step: str, options: Options
) -> tuple[dict[tuple[str, str | None], str], list[str]]:
    """Returns the name of each row's first problem, and notes on the calls that have none."""
    names: dict[tuple[str, str | None], str] = {}
    written: list[str] = []
    notes: list[str] = []
    with whole_folder(str(options.project)) as folder:
        for units in rows:
            if len(names) == options.top:
                break
            problems, reasons = _problems_of(units)
            lack = "is written only in part" if problems else "has no problem file"
            notes += [f"{units[0].name} {lack}. It {why}." for why in reasons[:1]]
            for problem in problems:
                written.append(unique := _file_name(units[0].name, written))
                names.setdefault((units[0].name, units[0].target), unique)
                _write(folder / "problems" / f"{unique}.py", problem, step, options.values)
        if not written:
            raise UsageError(" ".join(["No operation can be written as a problem.", *notes]))
        entries = (f'  "{name}":\n    problem: problems/{name}.py:PROBLEM\n' for name in written)
        (folder / "config.yaml").write_text("".join(["kernels:\n", *entries]))
    return names, notes


def _file_name(operation: str, taken: list[str]) -> str:
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z0-9]+", operation.removesuffix(".forward"))
    stem = "_".join(words).lower() or "operation"
    names = itertools.chain([stem], (f"{stem}_{count}" for count in itertools.count(2)))
    return next(name for name in names if name not in taken)


def _problems_of(units: list[Unit]) -> tuple[list[_Problem], list[str]]:
    alike: dict[tuple[Reference, object], list[Unit]] = defaultdict(list)
    reasons = []
    for unit in units:
        try:
            operands = [(v.dtype, v.shape, v.strides) for v in unit.operands.values()]
            alike[reference_of(unit), tuple(operands)].append(unit)
        except Unsupported as why:
            reasons.append(str(why))
    problems: list[_Problem] = []
    # Where the most sizes differ, the signature is the most general.
    for (reference, _), own in sorted(alike.items(), key=lambda item: -len(_sizes(item[1][0]))):
        fits = (p for p in problems if _is_same_code(p.reference, reference))
        found = next(((p, case) for p in fits if (case := _case_in(p, own[0])) is not None), None)
        if not found:
            try:
                problem = _Problem(reference, _statement(reference, own))
            except (Unsupported, UsageError) as why:
                reasons.append(str(why).partition("\n")[0].rstrip("."))
                continue
            problems.append(problem)
            found = problem, dict(problem.statement["cases"])
        same = next((calls for case, calls in found[0].cases if case == found[1]), None)
        same.extend(own) if same else found[0].cases.append((found[1], own))
    problems.sort(
        key=lambda p: -sum(x.time_us for _, own in p.cases for u in own for x in u.forward)
    )
    if len(problems) > _MOST_FORMS:
        reasons.append(
            f"takes {len(problems)} forms, of which the {_MOST_FORMS} slowest are written"
        )
    return problems[:_MOST_FORMS], reasons


def _sizes(unit: Unit) -> set[int]:
    return {size for value in unit.operands.values() for size in value.shape if size > 1}


def _is_same_code(one: Reference, other: Reference) -> bool:
    return (one.source, one.scalars) == (other.source, other.scalars)


def _example(units: list[Unit]) -> dict[str, torch.Tensor]:
    """In one of the two layouts that a signature can state."""

    def plain(tensor: torch.Tensor) -> torch.Tensor:
        is_transposed = tensor.ndim > 1 and tensor.mT.is_contiguous()
        return tensor if is_transposed else through_held(tensor, torch.Tensor.contiguous)

    for unit in units:
        tensors = {n: v.tensor for n, v in unit.operands.items() if v.tensor is not None}
        if len(tensors) == len(unit.operands):
            return {name: plain(tensor) for name, tensor in tensors.items()}
    raise Unsupported("is not called alike in each run of the step")


def _statement(reference: Reference, units: list[Unit]) -> Statement:
    namespace: dict[str, Any] = {}
    exec(compile(_IMPORTS + reference.source, "<string>", "exec"), namespace)
    tensors = _example(units)
    if len({tensor.device for tensor in tensors.values()}) > 1:
        raise Unsupported("takes tensors on several devices")
    example = [*tensors.values(), *dict(reference.scalars).values()]
    try:
        return of_example(namespace["reference"], tuple(example), reference.fixed)
    except UsageError as error:
        raise Unsupported(f"cannot be stated. {error}") from None


def _case_in(problem: _Problem, unit: Unit) -> dict[str, Any] | None:
    """The case of the problem at which it has the shapes of this call, if there is one."""
    signature, case = parse_signature(problem.statement["signature"]), dict[str, Any]()
    known = problem.cases[0][1][0].operands.values()
    pairs = list(
        zip(
            signature.tensors, [*unit.operands.values(), *values_in(unit.node.result)], strict=False
        )
    )
    for (parameter, value), first in zip(pairs, known, strict=False):
        is_index = not value.dtype.is_floating_point and value.shape != first.shape
        if _form_of(value) != _form_of(first) or is_index:
            return None
        for axis, size in zip(_axes(parameter), value.shape, strict=True):
            if str(axis) in signature.axes:
                case.setdefault(str(axis), size)
    case = {**problem.statement["cases"], **case}
    fits = all(tuple(axis(case) for axis in _axes(p)) == value.shape for p, value in pairs)
    return case if fits else None


def _form_of(value: Value) -> object:
    is_transposed = len(value.shape) > 1 and value.strides[-2] == 1 < value.strides[-1]
    return value.dtype, len(value.shape), is_transposed


def _axes(parameter: TensorParameter) -> Iterator[Any]:
    axes = parameter.axes
    return iter((*axes[:-2], axes[-1], axes[-2]) if parameter.transposed else axes)


def _write(path: Path, problem: _Problem, step: str, with_values: bool) -> None:
    statement, unit = problem.statement, problem.cases[0][1][0]
    path.parent.mkdir(exist_ok=True)
    grads = [name for name, value in unit.operands.items() if value.requires_grad and unit.backward]
    keywords = {
        "name": repr(path.stem),
        "cases": "CASES",
        "counts": repr([len(calls) for _, calls in problem.cases]),
        **{name: repr(statement[name]) for name in ("flops", "mutates") if statement[name]},
        **({"grads": repr(grads)} if grads else {}),
        **({"inputs": "inputs"} if with_values else {}),
        "impls": '{"torch": reference}',
    }
    about = [f"{unit.target or unit.name}, as {step} calls it."]
    about += ["The step also runs its backward pass: add --backward."] * bool(grads)
    about += [
        f"In the model, {name} has the strides {value.strides} at the first case."
        for name, value in unit.operands.items()
        if value.tensor is not None and value.tensor.stride() != _example([unit])[name].stride()
    ]
    lines = [f"# {line}" for text in about for line in textwrap.wrap(text, 98)]
    lines += ["", *["from pathlib import Path\n"] * with_values, _IMPORTS.rstrip()]
    lines += ["from safetensors.torch import load_file"] * with_values
    lines += ["", "import kernellab as kl", "", "CASES = ["]
    lines += [*(f"    {case!r}," for case, _ in problem.cases), "]"]
    if with_values:
        lines.append(f"AXES = {parse_signature(statement['signature']).axes!r}")
    lines += ["", "", problem.reference.source + _LOADER.rstrip() * with_values, "", ""]
    lines += ["PROBLEM = kl.Problem(", "    reference,", f"    {statement['signature']!r},"]
    lines += [*(f"    {name}={text}," for name, text in keywords.items()), ")", ""]
    path.write_text("\n".join(lines), encoding="utf-8")
    for number, (_, calls) in enumerate(problem.cases if with_values else ()):
        tensors = {name: t.cpu().contiguous().clone() for name, t in _example(calls).items()}
        safetensors.torch.save_file(tensors, path.with_suffix(f".{number}.safetensors"))
