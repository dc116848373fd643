"""Where NVIDIA's programs are."""

import os
import shutil
import sysconfig
from pathlib import Path


def find_cuda_program(name: str) -> Path | None:
    """Looks on the PATH, in NVIDIA's wheels, and in the CUDA toolkit, in that order."""
    wheels = Path(sysconfig.get_path("platlib")) / "nvidia"
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    folders = [
        *os.get_exec_path(),
        *map(str, sorted(wheels.glob("cu*/bin"), reverse=True)),
        *(os.path.join(toolkit, "bin") for toolkit in toolkits if toolkit),
    ]
    found = shutil.which(name, path=os.pathsep.join(folders))
    return Path(found) if found else None
