"""NVIDIA's compute-sanitizer: running a command under it, and reading what it found."""

import re
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from kernellab._files.tracebacks import short_path
from kernellab._model.errors import UsageError
from kernellab._toolchains.programs import call_in_group, find_cuda_program

TOOLS = ("memcheck", "racecheck")
_MOST_FINDINGS = 5

_FINDING = re.compile(r"Invalid __|Error: Race reported|Error: Potential|Misaligned|Out-of-range")
_PLACE = re.compile(r"at (?P<kernel>.+?)\+0x[0-9a-f]+(?: in (?P<file>.+?):(?P<line>\d+))?")


@dataclass(frozen=True)
class Report:
    """`finished` says that the command ran to its end under the tool."""

    findings: list[str]
    finished: bool
    output: str


def find_sanitizer() -> Path:
    found = find_cuda_program("compute-sanitizer")
    if found is None:
        raise UsageError(
            "--sanitize needs compute-sanitizer. Install the CUDA toolkit, and put its bin "
            "folder on the PATH."
        )
    return found


def sanitize(tool: str, command: list[str], given: bytes, timeout_s: float) -> Report:
    """The command reads `given` as its input, and must exit with 0 if it did its work."""
    with tempfile.TemporaryDirectory(prefix="kernellab-") as folder:
        log = Path(folder) / "log"
        options = ["--tool", tool, "--log-file", str(log), "--print-limit", "200"]
        options += ["--show-backtrace", "device"]
        options += ["--report-api-errors", "no", "--padding", "256"] if tool == "memcheck" else []
        words = [find_sanitizer(), *options, *command]
        try:
            # The caching allocator would hide a tensor's end inside a larger block.
            status, output = call_in_group(
                words, given, timeout_s, PYTORCH_NO_CUDA_MEMORY_CACHING="1"
            )
        except subprocess.TimeoutExpired:
            status = 1
            output = f"It took more than {timeout_s:g} s. Raise --timeout, or take a smaller case."
        text = log.read_text(errors="replace") if log.exists() else ""
    clean = re.search(r"ERROR SUMMARY: 0 errors|RACECHECK SUMMARY: .*\(0 errors", text)
    finished = status == 0 and clean is not None
    return Report(read_findings(text), finished, (output + text).strip()[-500:])


def read_findings(log: str) -> list[str]:
    """One line for each kind of finding at each place, however many threads it befell."""
    counts: Counter[str] = Counter()
    for block in re.split(r"^=+ (?=\S)", log, flags=re.MULTILINE):
        if not _FINDING.match(block):
            continue
        lines = [line.lstrip("= ").strip() for line in block.splitlines()]
        is_race = "Race reported" in lines[0]
        kept = [line for line in lines[1:] if line.startswith("and " if is_race else "at ")][:1]
        text = re.sub(r" \[\d+ hazards?\]", "", " ".join([lines[0], *kept]))
        counts[_PLACE.sub(_place, text).removeprefix("Error: ")] += 1
    return [finding for finding, _ in counts.most_common(_MOST_FINDINGS)]


def _place(found: re.Match[str]) -> str:
    kernel = found["kernel"].partition("(")[0]
    if not found["file"]:
        return f"in {kernel} (build it with -lineinfo for the line)"
    return f"at {short_path(found['file'])}:{found['line']} in {kernel}"
