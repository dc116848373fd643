"""NVIDIA's Nsight Compute: running a command under it, and opening its report."""

import importlib
import subprocess
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kernellab._model.errors import Unsupported, UsageError
from kernellab._toolchains.programs import call_in_group, find_cuda_program

MOST_LAUNCHES = 32
INSTALL = "micromamba install -c conda-forge nsight-compute"

_ALONE = Path("/opt/nvidia/nsight-compute")
_SECTIONS = (
    "SpeedOfLight",
    "LaunchStats",
    "Occupancy",
    "ComputeWorkloadAnalysis",
    "MemoryWorkloadAnalysis",
    "WarpStateStats",
    "SourceCounters",
)
_REMEDIES = {
    "ERR_NVGPUCTRPERM": (
        "This user may not read the GPU's counters. Run as root, in a container with "
        "--cap-add=SYS_ADMIN, or put `options nvidia NVreg_RestrictProfilingToAdminUsers=0` "
        "into /etc/modprobe.d/nvidia-profiling.conf and reboot."
    ),
    "driver resource was unavailable": (
        "Another program holds the GPU's counters. Stop that profiler, or pause DCGM: "
        "dcgmi profile --pause"
    ),
    "failed to connect to the CUDA driver": "There is no CUDA driver. Run it where the GPU is.",
    "LibraryNotLoaded": (
        "Nsight Compute cannot load the driver's profiling library. A sandbox such as gVisor "
        "hides it; else install the Nsight Compute that fits the driver."
    ),
}


class Refusal(Unsupported):
    """The counters cannot be had on this machine, whatever is run."""


def find_ncu() -> Path:
    alone = sorted(_ALONE.glob("*/ncu"))
    if found := find_cuda_program("ncu") or (alone[-1] if alone else None):
        return found
    raise UsageError(
        f"profile needs Nsight Compute's ncu on the PATH. It is in the CUDA toolkit, or: {INSTALL}",
        cause="not-installed",
    )


def record(
    command: Sequence[str], given: bytes, report: Path, cold: bool, timeout_s: float
) -> None:
    """Profiles the kernels that the command launches between its calls to start and stop.

    The command reads `given` as its input. `report` must end in .ncu-rep.
    """
    options = {
        "config-file": "off",
        "clock-control": "none",  # The default locks the clocks, for every user of the GPU.
        "cache-control": "all" if cold else "none",
        "profile-from-start": "off",
        "launch-count": str(MOST_LAUNCHES),
        "import-source": "on",
        "export": str(report).replace("%", "%%"),
    }
    words = [word for name, value in options.items() for word in (f"--{name}", value)]
    words += [word for section in _SECTIONS for word in ("--section", section)]
    try:
        status, output = call_in_group([find_ncu(), *words, *command], given, timeout_s)
    except subprocess.TimeoutExpired:
        raise Unsupported(
            f"Profiling took more than {timeout_s:g} s. Raise --timeout, or shrink the case."
        ) from None
    for symptom, remedy in _REMEDIES.items():
        if any(symptom in line for line in output.splitlines() if line.startswith("==ERROR==")):
            raise Refusal(remedy)
    if not status and "No kernels were profiled" in output:
        raise Unsupported("It launches no kernel. Copies and fills have no counters.")
    if status or not report.is_file():
        raise Unsupported(f"Nsight Compute did not finish. It said:\n{output.strip()[-1000:]}")


def read_launches(report: Path) -> list[Any]:
    """The `IAction` of each launch, from the Python module that comes with Nsight Compute."""
    context = _report_module().load_report(str(report))
    return [action for range_ in context for action in range_]


def _report_module() -> Any:
    """The one beside ncu fits its reports. The toolkit's ncu is a script that starts another."""
    home = find_ncu().resolve().parent
    folders = [
        home / "extras" / "python",
        *sorted(home.parent.glob("nsight-compute*/extras/python"), reverse=True),
        *sorted(_ALONE.glob("*/extras/python"), reverse=True),
    ]
    before = list(sys.path)
    sys.path[:0] = [str(folder) for folder in folders if folder.is_dir()]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # Its bindings are old.
            return importlib.import_module("ncu_report")
    except ImportError:
        raise UsageError(
            "Nsight Compute's Python module is not beside ncu. Install it: pip install ncu-report"
        ) from None
    finally:
        sys.path[:] = before
