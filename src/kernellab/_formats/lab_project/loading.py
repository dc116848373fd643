"""The Problem that `config.yaml:NAME` stands for."""

import dataclasses
import functools
import re
from collections.abc import Callable
from typing import Any

from kernellab._files.imports import ImportScope
from kernellab._files.tracebacks import short_path
from kernellab._formats import claimed
from kernellab._formats.lab_project import classes, metrics
from kernellab._formats.lab_project.config import ProjectConfig, read_config, split_reference
from kernellab._jobs.importer import Importer
from kernellab._jobs.problems import LoadedProblem, problem_of
from kernellab._jobs.records import ProblemRef
from kernellab._model.errors import UsageError, suggest
from kernellab._model.options import Options
from kernellab._model.task import Task
from kernellab._session.items import WorkItem

Work = Callable[[Task], dict[str, Any]]
"""Gives the `flops` and `bytes` that take the place of the signature's."""

_MEANS_TF32 = "One of the backends switches TF32 on in torch, so f32 means TF32 for all of them."
_BASELINES = ("cublas", "pytorch", "torch")


def load(ref: ProblemRef, options: Options, importer: Importer) -> LoadedProblem:
    """It keeps those of the options' `backends` that it has, or all."""
    found, backends = split_reference(str(ref.problem)), options.backends
    assert found
    config, kernel = read_config(found[0]), str(found[1])
    entry, where = config.kernels[kernel], f"{short_path(str(config.path))}: kernels.{kernel}"
    imports = ImportScope([config.root])
    if config.has_classes(kernel):
        problem = imports.load(functools.partial(classes.problem_of, config, kernel))
        loaded = LoadedProblem(problem, imports=imports, has_users_impls=True)
    else:
        is_file = entry.problem and ".py" in entry.problem.lower()
        name = str(config.root / str(entry.problem)) if is_file else entry.problem or kernel
        try:
            loaded = problem_of(claimed(WorkItem(name, [], options)).ref(), options, importer)
            problem = loaded.problem
        except UsageError as error:
            folder = "" if entry.problem else f" It has no kernels/{kernel}/__init__.py either."
            raise error._reworded(f"{where}: {error}{folder}") from None

    impls = {name.lower(): impl for name, impl in problem._impls.items()}
    if "pytorch" in (*entry.backends, *backends) and "torch" in impls.keys() - {"pytorch"}:
        impls = {"pytorch" if name == "torch" else name: impl for name, impl in impls.items()}
    for name in entry.backends:
        if name not in impls:
            raise UsageError(f"{where}.backends: it has no '{name}'. {suggest(name, impls)}")
    # Among classes, a flag or a section chooses alone, as in GPU Kernel Lab.
    is_free = backends and config.has_classes(kernel)
    listed = {name: impls[name] for name in impls if is_free} or {
        name: impls[name] for name in entry.backends or impls
    }
    kept = {name: impl for name, impl in listed.items() if name in (backends or listed)}

    baseline = problem.baseline
    if isinstance(baseline, str):
        own = problem._impls[baseline]
        baseline = next((name for name, impl in kept.items() if impl is own), own)
    elif config.has_classes(kernel):
        baseline = next((name for name in _BASELINES if name in kept), None)
    precision = entry.precision or problem.precision
    problem = dataclasses.replace(
        problem, name=kernel, impls=kept, baseline=baseline, precision=precision
    )
    counted = _work(config, kernel, importer)
    is_inferred = config.has_classes(kernel) and not entry.precision and precision
    notes = [_MEANS_TF32] if is_inferred else []

    def work(task: Task) -> dict[str, Any]:
        is_f32 = task.inputs[0].dtype.name == "f32"
        return {**(counted(task) if counted else {}), "notes": notes if is_f32 else []}

    is_listed = loaded.has_users_impls or bool(entry.backends or backends)
    return dataclasses.replace(
        loaded, problem=problem, fields=loaded.fields or work, has_users_impls=is_listed
    )


def _work(config: ProjectConfig, kernel: str, importer: Importer) -> Work | None:
    """The function is get_NAME_metrics, or else such as get_vector_NAME_metrics."""
    path, pattern = config.root / metrics.FILE, rf"\bget_(?:\w+_)?{re.escape(kernel)}_metrics\b"
    names = set(re.findall(pattern, path.read_text(errors="replace"))) if path.is_file() else set()
    names -= {f"get_{other}_metrics" for other in config.kernels if other != kernel}
    if not (name := min(names, key=len, default=None)):
        return None
    formula = getattr(importer.module(str(path)), name, None)
    return functools.partial(metrics.work_of, formula) if callable(formula) else None
