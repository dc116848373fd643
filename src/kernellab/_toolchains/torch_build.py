"""Which maker's GPUs the installed torch was built for. Asking touches no GPU."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["cpu", "cuda", "rocm", "xpu"]


@dataclass(frozen=True)
class TorchBuild:
    """`version` is that of CUDA, HIP or SYCL."""

    kind: Kind
    version: str = ""

    @property
    def device(self) -> str:
        """torch's name for its devices. It calls AMD's GPUs cuda too."""
        return "cuda" if self.kind == "rocm" else self.kind

    @property
    def cuda(self) -> tuple[int, int]:
        """The release that NVIDIA's packages must suit. Beside another build they only compile."""
        major, minor = self.version.split(".")[:2] if self.kind == "cuda" else (13, 0)
        return int(major), int(minor)

    def __str__(self) -> str:
        names = {"cpu": "the CPU", "cuda": f"CUDA {self.version}", "rocm": "ROCm", "xpu": "XPU"}
        return f"built for {names[self.kind]}"


def torch_build() -> TorchBuild:
    from torch import version

    found: dict[Kind, str | None] = {"rocm": version.hip, "cuda": version.cuda, "xpu": version.xpu}
    return next((TorchBuild(kind, of) for kind, of in found.items() if of), TorchBuild("cpu"))
