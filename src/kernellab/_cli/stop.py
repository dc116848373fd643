"""The command stop."""

import argparse

from kernellab._cli.command import Command


def _run(parsed: argparse.Namespace) -> int:
    from kernellab._workers.server_processes import stop_servers

    ended, busy = stop_servers()
    if ended:
        print(f"Stopped {ended} fork server{'s' * (ended != 1)}.")
    if busy:
        print(f"{busy} in use will end as soon as the running commands do.")
    if not ended and not busy:
        print("No fork server is running.")
    return 0


STOP = Command(
    "Ends the fork servers that keep torch loaded between commands.",
    "",
    "kernellab stop",
    lambda parser: None,
    _run,
)
