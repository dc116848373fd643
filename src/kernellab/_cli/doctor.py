"""The command doctor."""

import argparse

from kernellab._cli.command import Command, show


def _run(parsed: argparse.Namespace) -> int:
    from kernellab._api.doctor import examine_machine
    from kernellab._report.terminal import table_of

    rows = [[f.part, f.state, f.detail] for f in examine_machine()]
    show(table_of(["part", "state", "detail"], rows))
    return 0


DOCTOR = Command(
    "What works on this machine, and the command that installs the rest.",
    "",
    "kernellab doctor",
    lambda parser: None,
    _run,
)
