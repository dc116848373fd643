"""cuTile: compiling its kernels with no GPU."""

from kernellab._toolchains.packages import INSTALL_CUTILE

UPGRADE = "pip install --upgrade nvidia-cuda-tileiras nvidia-cuda-nvcc nvidia-nvvm"
MISSING_COMPILER = f"cuTile's compiler, tileiras, is missing: {INSTALL_CUTILE}"
