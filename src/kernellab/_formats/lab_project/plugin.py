"""Runs inside a project's pytest: skips what cannot run here, and notes each outcome at once."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from kernellab._files.imports import ImportScope
from kernellab._files.tracebacks import comes_from_gpu_library, describe_error
from kernellab._formats.lab_project.packages import import_kernel
from kernellab._model.binary import target_named
from kernellab._model.errors import Unsupported
from kernellab._runtimes import default_device


class Outcomes:
    """With a `target`, only the tests of compiling run, on a fake GPU."""

    def __init__(self, log: Path, target: str) -> None:
        self._log, self._target = log, target
        self._has_gpu = not target and default_device() != "cpu"

    def _note(self, test: str, outcome: str, reason: str = "") -> None:
        with self._log.open("a") as file:
            print(json.dumps({"test": test, "outcome": outcome, "reason": reason}), file=file)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        for item in items:
            names = re.sub(r"\[.*", "", item.nodeid.partition("::")[2]).lower()
            if self._target and not re.search(r"compil(e|ation|ing)", names):
                item.add_marker(pytest.mark.skip(reason="compile-only"))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            said = [
                line[1:].strip() for line in report.longreprtext.splitlines() if line[:1] == "E"
            ]
            self._note(report.nodeid, "crashed", "\n".join(said or [report.longreprtext])[-1500:])
        elif report.skipped:
            self._note(report.nodeid, "skipped")

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._note(nodeid, "started")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, None]:
        report = (yield).get_result()
        error = call.excinfo.value if call.excinfo else None
        lacks_gpu = error and not self._has_gpu and comes_from_gpu_library(error)
        if report.failed and (isinstance(error, Unsupported) or lacks_gpu):
            self._note(item.nodeid, "skipped")
        elif report.failed:
            is_wrong = error is None or isinstance(error, AssertionError | pytest.fail.Exception)
            reason = describe_error(error) if error else report.longreprtext
            self._note(item.nodeid, "wrong" if is_wrong else "crashed", reason)
        elif report.skipped or call.when == "call":
            self._note(item.nodeid, report.outcome)


def main(log: str, target: str, *files: str) -> int:
    root = Path.cwd()
    with contextlib.ExitStack() as stack:
        if target:
            from kernellab._launch.fake_gpu import fake_gpu

            os.environ.update(CUDA_VISIBLE_DEVICES="", TORCHDYNAMO_DISABLE="1")
            stack.enter_context(fake_gpu(target_named(target)))
        stack.enter_context(ImportScope([root]).active())
        for package in root.glob("kernels/*/__init__.py"):
            with contextlib.suppress(Exception):  # The tests that import it will say why.
                import_kernel(root, package.parent.name)
        flags = ["-q", "-p", "no:cacheprovider", "--continue-on-collection-errors"]
        flags += ["--rootdir", str(root)]
        return int(pytest.main([*flags, *files], [Outcomes(Path(log), target)]))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
