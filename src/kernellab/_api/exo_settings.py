"""The sizes and rounds of an Exo folder: the command's, else config.yaml's, else Sporkbench's."""

import dataclasses
from collections.abc import Collection

from msgspec.structs import replace

from kernellab._api.projects import with_iterations
from kernellab._formats.lab_project.config import ProjectConfig, Section
from kernellab._formats.sporkbench.sweeps import ROUNDS
from kernellab._model.errors import UsageError
from kernellab._model.options import Options
from kernellab._model.places import short_path
from kernellab._workers.jobs import Command


def _section(config: ProjectConfig | None, command: Command) -> Section:
    if not config or command == "compile":
        return Section()
    key = "tests" if command == "check" else "benchmarks"
    section: Section = config.section(key)
    if not section.enabled:
        raise UsageError(f"{short_path(str(config.path))}: {key}.enabled is false. Set it to true.")
    return section


def procs_in(config: ProjectConfig | None, command: Command) -> list[str]:
    """Those that the file lists as back ends, in lower case."""
    return _section(config, command).backends


def with_settings(
    config: ProjectConfig | None, command: Command, options: Options, given: Collection[str]
) -> Options:
    section = _section(config, command)
    section = dataclasses.replace(
        section, benchmark_iterations=section.benchmark_iterations or ROUNDS
    )
    options = with_iterations(options, section, list(given))
    sizes = options.sizes or section.sizes
    cases = options.cases or [dict.fromkeys("MNK", size) for size in sizes]
    options = replace(options, cases=cases, sizes=[], backends=[])
    if config and config.hardware.hardware_mode == "compile_only":
        options = replace(options, compile_only=True)
    if config and config.hardware.target_sm and (options.compile_only or command == "compile"):
        options = replace(options, target=options.target or [config.hardware.target_sm])
    return options
