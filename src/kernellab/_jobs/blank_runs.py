"""What a run says before anything has run: what it is, what was asked, and how to repeat it."""

import math
import shlex
from typing import Any

from kernellab._jobs.expectations import unjudged
from kernellab._jobs.problems import LoadedImpl, LoadedProblem
from kernellab._jobs.revisions import without_revision
from kernellab._launch.flags import as_words, names_a_kernel
from kernellab._model.binary import Target
from kernellab._model.cases import Case
from kernellab._model.options import Command, Options
from kernellab._model.run import Asked, Run, properties_named
from kernellab._model.task import Task


def blank_run(
    command: Command,
    loaded: LoadedProblem,
    entry: LoadedImpl,
    task: Task,
    options: Options,
    where: str | Target,
) -> Run:
    """`where` is the device's name, or the target that it is compiled for."""
    case, problem = task.case, loaded.argument
    target = where if isinstance(where, Target) else None
    fields: dict[str, Any] = {"flops": task.flops, "bytes": task.traffic_bytes}
    fields["count"] = loaded.problem._count_at(case)
    fields["dtype"] = case.dtype or (*task.inputs, *task.outputs)[0].type_name
    fields |= loaded.fields(task) if loaded.fields else {}
    fields["warnings"] = [*fields.get("warnings", ()), *entry.warnings]
    asked: dict[Asked, object] = {
        "problem": True,
        "case": case.named,
        "dtype": options.dtype,
        "layout": options.layout != ["contiguous"],
        "device": target and options.target,
    }
    again = "compile" if target else "tune" if command == "tune" and entry.competes else "check"
    return Run(
        problem=loaded.name,
        # JSON has no infinity.
        case={
            k: str(v) if isinstance(v, float) and not math.isfinite(v) else v
            for k, v in case.values.items()
        },
        impl=str(entry.impl.name),
        verdict="unsupported",
        device=target.name if target else str(where),
        layout=case.layout,
        backward=task.backward,
        named=entry.named,
        asked=[name for name in asked if asked[name] and (entry.competes or entry.named)],
        empty=not case.named and any(case.values[a] == 0 for a in task.problem._parsed.axes),
        names=(problem, entry.argument) if problem and entry.argument else None,
        seed=None if target else options.seed,
        again=_again(again, problem, entry, case, options, target),
        **fields,
        required=properties_named([*loaded.problem.require, *options.require])
        if entry.competes
        else [],
        expectations=unjudged(entry.impl) if entry.competes else [],
    )


def _again(
    command: str,
    problem: str | None,
    entry: LoadedImpl,
    case: Case,
    options: Options,
    target: Target | None,
) -> str:
    settings = {
        "dtype": case.dtype,
        "layout": case.layout if case.layout != "contiguous" else None,
        "device": options.device,
        "backward": options.backward,
        "sanitize": options.sanitize,
        "scratch": ",".join(options.scratch),
        "require": "" if target else ",".join(options.require),
    }
    given: dict[str, object] = {name: value for name, value in settings.items() if value}
    given |= {} if options.strict else {"strict": False}
    given |= {"target": str(target)} if target else {"seed": options.seed}
    if problem and entry.argument:
        words = ["kernellab", command, *map(shlex.quote, (problem, entry.argument))]
        is_kernel = names_a_kernel(without_revision(entry.argument))
        words += as_words(options.launch) if is_kernel else []
        words += [f'--case "{case}"'] if case.values else []
        switches = {True: "--{}", False: "--no-{}"}
        words += [
            switches[v].format(k) if isinstance(v, bool) else f"--{k} {v}" for k, v in given.items()
        ]
        return " ".join(words)
    impl = repr(entry.argument) if entry.argument else entry.impl.name
    listed = ", ".join(f"{k}={v!r}" for k, v in {"cases": case.values, **given}.items())
    return f"kl.{command}({repr(problem) if problem else 'problem'}, {impl}, {listed})"
