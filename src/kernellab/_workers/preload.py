"""What the fork server does once, so that no worker has to. None of it may start a GPU's driver."""

import contextlib
import importlib
import os
import sys
import warnings

from kernellab._frontends.triton import interpreter
from kernellab._jobs.planner import environment
from kernellab._libraries.torch import META_TENSORS_IMPORT
from kernellab._libraries.triton import FIRST_LAUNCH_IMPORTS, FIRST_LAUNCH_KEYS
from kernellab._runtimes import GPU_DEVICES, RUNTIMES, default_device_before_a_fork
from kernellab._workers.forkserver import FAKE_GPU

_OF_ALL = ("triton", *FIRST_LAUNCH_IMPORTS)
_OF_KIND = {
    "cuda": (
        "kernellab._runtimes.cuda.device",
        "kernellab._runtimes.cuda.telemetry",
        "kernellab._runtimes.portable",
        "cupti.cupti",
        "unittest.mock",
    ),
    FAKE_GPU: (META_TENSORS_IMPORT, "unittest.mock"),
}


def preload(kind: str) -> None:
    importlib.import_module("kernellab._jobs.runner")
    kind = default_device_before_a_fork() if kind == "auto" else kind
    if kind == FAKE_GPU:
        os.environ.pop("TRITON_INTERPRET", None)
    elif kind not in GPU_DEVICES or os.environ.get("TRITON_INTERPRET") == "1":
        interpreter.switch_on()
    with warnings.catch_warnings():  # cupti-python for CUDA 12 imports a deprecated module.
        warnings.simplefilter("ignore", FutureWarning)
        for module in (RUNTIMES.get(kind, "torch"), *_OF_ALL, *_OF_KIND.get(kind, ())):
            with contextlib.suppress(Exception):  # A worker that needs it will say what is wrong.
                importlib.import_module(module)
    environment()
    if kind in ("cuda", FAKE_GPU) and sys.modules.get("triton"):
        for key in FIRST_LAUNCH_KEYS:
            if key.exists():
                key()
