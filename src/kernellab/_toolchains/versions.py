"""The versions of the compilers that come as wheels."""

import importlib.metadata

_PACKAGES = ("cuda-tile", "nvidia-cuda-tileiras", "nvidia-cuda-nvrtc", "nvidia-cuda-nvcc")


def compiler_versions() -> dict[str, str]:
    return {
        package: found.version
        for package in _PACKAGES
        if (found := next(iter(importlib.metadata.distributions(name=package)), None))
    }
