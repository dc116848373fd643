"""The command doctor."""

import argparse

from kernellab._cli.command import Answer, Command, show


def _run(parsed: argparse.Namespace) -> Answer:
    from kernellab._api.doctor import examine_machine
    from kernellab._report.tables import table_of

    findings = list(examine_machine())
    rows = [[f.part, f.state, f.detail] for f in findings]
    show(table_of(["part", "state", "detail"], rows, wraps=True))
    return Answer(0, lambda: {"parts": findings})


DOCTOR = Command(
    "What works on this machine, and the command that installs the rest.",
    "",
    "kernellab doctor",
    lambda parser: None,
    _run,
)
