"""Which commands may share a fork server: those for which importing torch would end the same."""

import contextlib
import hashlib
import os
import resource
import sys
from pathlib import Path

SWITCH = "KERNELLAB_SERVER"

_READ_AT_IMPORT = (
    *("PYTHON", "LD_", "MALLOC_", "GLIBC_", "LANG", "LC_", "TZ", "HOME"),
    *("TORCH", "PYTORCH", "TRITON", "ATEN_", "C10_", "FX_", "KINETO_", "GLOG_", "NUMPY_", "NPY_"),
    *("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "ONEDNN_", "DNNL_"),
    *("CUDA", "NVIDIA", "CUBLAS", "CUDNN", "CUPTI", "NCCL_"),
    *("HIP", "ROC", "HSA_", "AMD_", "GPU_DEVICE_ORDINAL", "ZE_", "SYCL_", "ONEAPI_"),
)
_SET_BY_PROFILERS = ("CUDA_INJECTION", "NV_COMPUTE_PROFILER", "NSYS_", "ROCP_TOOL")
_LIBRARIES = ("kernellab", "torch", "triton", "numpy")
_INSTALLED = (".dist-info", ".egg-info", ".egg-link", ".pth")
_PRIVILEGES = ("Uid", "Gid", "Groups", "CapEff", "NoNewPrivs", "Seccomp", "Seccomp_filters")
_LIMITS = sorted({value for name, value in vars(resource).items() if name.startswith("RLIMIT_")})


def may_share() -> bool:
    """A profiler follows only the processes that its program starts, and waits for them all."""
    is_traced = process_status().get("TracerPid", "0") != "0"
    is_profiled = any(name.startswith(_SET_BY_PROFILERS) for name in os.environ)
    return os.environ.get(SWITCH) != "0" and not is_traced and not is_profiled


def server_key(kind: str) -> str:
    variables = {
        k: _meaning(v) for k, v in os.environ.copy().items() if k.startswith(_READ_AT_IMPORT)
    }
    packages = [
        (folder, [name for name in _listing(folder) if name.endswith(_INSTALLED)])
        for folder in library_path()
    ]
    python = os.path.realpath(sys.executable), sys.prefix, sys.version, __file__
    parts = kind, python, sorted(variables.items()), packages, _inherited(), _gpus()
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


def library_path() -> list[str]:
    """The import path, without the folders that have only the user's own code."""
    named = _meaning(os.environ.get("PYTHONPATH", ""))
    homes = tuple(os.path.join(home, "") for home in (sys.prefix, sys.base_prefix))

    def has_libraries(folder: str) -> bool:
        if folder in named or folder.startswith(tuple(f"{home}lib" for home in homes)):
            return True
        if any(os.path.isfile(f"{folder}/{name}/__init__.py") for name in _LIBRARIES):
            return True
        return any(name.endswith(".dist-info") for name in _listing(folder))

    folders = dict.fromkeys(os.path.abspath(str(folder)) for folder in sys.path)
    return current_folder_last(list(filter(has_libraries, folders)))


def current_folder_last(path: list[str]) -> list[str]:
    """A user's triton.py or torch.py in the current folder must not shadow the library."""
    return sorted(path, key=lambda folder: os.path.abspath(folder) == os.getcwd())


def process_status() -> dict[str, str]:
    lines = (line.partition(":") for line in _read("/proc/self/status").splitlines())
    return {name: value.strip() for name, _, value in lines}


def _inherited() -> list[object]:
    """What a worker gets from the server for good. torch also counts its cores as it loads."""
    status, root = process_status(), os.stat("/")
    namespaces = []
    for name in ("mnt", "pid", "net", "ipc", "user"):
        with contextlib.suppress(OSError):
            namespaces.append(os.readlink(f"/proc/self/ns/{name}"))
    return [
        [status.get(name) for name in (*_PRIVILEGES, "Mems_allowed_list")],
        [_read(f"/proc/self/{name}") for name in ("cgroup", "attr/current", "oom_score_adj")],
        (namespaces, root.st_dev, root.st_ino),
        list(map(_limit, _LIMITS)),
        (sorted(os.sched_getaffinity(0)), os.getpriority(os.PRIO_PROCESS, 0)),
    ]


def _gpus() -> list[object]:
    """A server that found no GPU has Triton's interpreter on, and it has loaded one driver."""
    devices = [name for name in _listing("/dev") if name in ("nvidiactl", "kfd", "dri")]
    return [devices, _read("/proc/driver/nvidia/version")]


def _limit(which: int) -> tuple[int, int] | None:
    try:
        return resource.getrlimit(which)
    except (OSError, ValueError):
        return None


def _meaning(value: str) -> list[str]:
    """A relative path means another file in each folder."""
    parts = value.split(os.pathsep)
    return [os.path.abspath(part) if os.path.exists(part) else part for part in parts]


def _listing(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def _read(file: str) -> str:
    try:
        return Path(file).read_text(errors="replace")
    except OSError:
        return ""
