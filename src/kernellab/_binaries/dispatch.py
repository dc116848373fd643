"""All that one dispatch of a Vulkan kernel needs, once its arguments have been fitted."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from kernellab._binaries.bindings import Contract
from kernellab._binaries.spirv.module import Module
from kernellab._binaries.spirv.shader import ShaderInterface
from kernellab._model.binary import Launch


@dataclass(frozen=True)
class Dispatch:
    """
    Attributes:
        contents: For each name in the contract a flat tensor, or the bytes of some numbers.
        labels: How messages name those that are tensors.
        constants: The specialisation constants that are set, by their ids.
    """

    module: Module
    interface: ShaderInterface
    launch: Launch
    contract: Contract
    contents: dict[str, Any]
    labels: dict[str, str]
    push: bytes
    constants: dict[int, bytes]


def identity(content: Any) -> Hashable:
    """Equal for two contents that one buffer can serve."""
    return content if isinstance(content, bytes) else (content.data_ptr(), content.nbytes)
