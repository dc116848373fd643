"""`--watch`: the same command again at each save, beside the last right version."""

import contextlib
import datetime
import sys
import tempfile
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from kernellab._api.keywords import read_request
from kernellab._api.running import run
from kernellab._cli.command import show_error, show_result
from kernellab._cli.json_output import STANDARD_OUTPUT
from kernellab._files import read_log
from kernellab._files.copied_snapshots import CopiedSnapshots
from kernellab._files.tracebacks import short_path
from kernellab._model.errors import UsageError, first_few
from kernellab._model.options import Command, Request
from kernellab._model.run import FAILURES
from kernellab._model.snapshot import LAST_RIGHT
from kernellab._report.words import printable
from kernellab._results.result import Result
from kernellab._session.watched_files import WatchedFiles

_COMPARES = ("bench", "compile")
_ONCE_ONLY = ("resume", "save_failed", "export")


def watch(command: Command, problem: str | None, impls: list[str], options: dict[str, Any]) -> int:
    """Only Ctrl-C ends it, or an error that no edit could mend."""
    for name in filter(options.get, _ONCE_ONLY):
        why = f"--{name.replace('_', '-')} is for one run. Leave it out of --watch."
        raise UsageError(why, cause="arguments")
    files = WatchedFiles([problem or options["config"], *impls, options.get("baseline")])
    with (
        tempfile.TemporaryDirectory(prefix="kernellab-") as folder,
        contextlib.suppress(KeyboardInterrupt),
    ):
        log, versions = Path(folder, "reads"), CopiedSnapshots(Path(folder))

        def call(**keywords: Any) -> Result:
            request = read_request(command, problem, impls, keywords)
            return _beside_the_last_right(request, versions, log)

        while True:
            files.before_run()
            result, failure = None, None
            with read_log.logging(log) as accesses:
                try:
                    result = show_result(call, options)
                except UsageError as error:
                    if error.cause == "arguments" and not error.place:
                        raise
                    show_error(command, failure := error, options["json"] in STANDARD_OUTPUT)
            if result is not None and result.interrupted:
                break
            changed = files.after_run(accesses, failure)
            if not files.stamps:
                _say("It read no file of yours, so there is nothing to watch.")
                return 2
            # After a save in mid-run, nobody knows which version the verdict is of.
            if command in _COMPARES and result is not None and _is_right(result) and not changed:
                versions.keep(files.stamps)
            if not changed:
                count = sum(map(bool, files.stamps.values()))
                _say(f"\nWatching {count:,} file{'s' * (count != 1)}. Ctrl-C ends it.")
            changed = files.wait(changed)
            names = first_few([short_path(str(path)) for path in changed])
            _say(f"\n{datetime.datetime.now():%H:%M:%S}  {names} changed.")
    return 130


def _beside_the_last_right(request: Request, versions: CopiedSnapshots, log: Path) -> Result:
    """An error that the old version may have caused is the new one's only if it occurs alone."""
    alone = replace(request, options=replace(request.options, read_log=str(log)))
    if not (last_right := versions.latest()):
        return run(alone)
    try:
        return run(replace(alone, options=replace(alone.options, last_right=last_right)))
    except UsageError as error:
        if error.place and error.place.revision != LAST_RIGHT:
            raise
        result = run(alone)
        _say(f"The last right version cannot run beside this one. {error}")
        versions.drop()
        return result


def _is_right(result: Result) -> bool:
    verdicts = {run.verdict for run in result.runs if not run.impl.endswith(f"@{LAST_RIGHT}")}
    return verdicts.isdisjoint(FAILURES) and not verdicts.isdisjoint(("right", "compiled"))


def _say(text: str) -> None:
    sys.stdout.flush()
    print(printable(text), file=sys.stderr, flush=True)
