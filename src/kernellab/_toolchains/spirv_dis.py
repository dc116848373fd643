"""Khronos's spirv-dis: a SPIR-V module as text."""

import shutil
import subprocess

from kernellab._model.errors import UsageError

_TIMEOUT_S = 120


def disassemble_spirv(module: bytes) -> str:
    if not (program := shutil.which("spirv-dis")):
        raise UsageError("Reading SPIR-V needs spirv-dis. Install it: apt install spirv-tools")
    try:
        done = subprocess.run(
            [program, "--no-color", "-"], input=module, capture_output=True, timeout=_TIMEOUT_S
        )
    except subprocess.TimeoutExpired:
        raise UsageError(f"spirv-dis took more than {_TIMEOUT_S} s.") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()[:200].rstrip(".")
        raise UsageError(
            f"spirv-dis cannot read the module ({said}). If the module is whole, a newer "
            "spirv-dis may: micromamba install -c conda-forge spirv-tools"
        )
    return done.stdout.decode(errors="replace")
