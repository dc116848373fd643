"""The features of a device, and which of them each capability of a module needs."""

import itertools
from typing import Any

import vulkan as vk

from kernellab._binaries.spirv.module import Module
from kernellab._model.errors import DeviceLimit, Unsupported

_OPTIONAL = {
    "VK_EXT_shader_atomic_float": vk.VkPhysicalDeviceShaderAtomicFloatFeaturesEXT,
    "VK_KHR_cooperative_matrix": vk.VkPhysicalDeviceCooperativeMatrixFeaturesKHR,
}
_SUBGROUP_OPERATIONS = (
    *("", "Vote", "Arithmetic", "Ballot", "Shuffle", "ShuffleRelative", "Clustered", "Quad"),
)
_FIRST_SUBGROUP_CAPABILITY = 61
_ALWAYS = (0, 1)  # Matrix and Shader.
_NEEDS = {
    9: "shaderFloat16",
    10: "shaderFloat64",
    11: "shaderInt64",
    12: "shaderBufferInt64Atomics",
    22: "shaderInt16",
    39: "shaderInt8",
    4433: "storageBuffer16BitAccess",
    4434: "uniformAndStorageBuffer16BitAccess",
    4435: "storagePushConstant16",
    4441: "variablePointersStorageBuffer",
    4442: "variablePointers",
    4448: "storageBuffer8BitAccess",
    4449: "uniformAndStorageBuffer8BitAccess",
    4450: "storagePushConstant8",
    5345: "vulkanMemoryModel",
    5346: "vulkanMemoryModelDeviceScope",
    **dict.fromkeys(range(6016, 6020), "shaderIntegerDotProduct"),
    6022: "cooperativeMatrix",
    6033: "shaderBufferFloat32AtomicAdd",
    6034: "shaderBufferFloat64AtomicAdd",
    **{
        _FIRST_SUBGROUP_CAPABILITY + bit: f"GroupNonUniform{name}"
        for bit, name in enumerate(_SUBGROUP_OPERATIONS)
    },
}


class Features:
    """`chain` asks for all that the device has, but for bounds checks, which cost time."""

    def __init__(self, physical: Any, version: int) -> None:
        offered = {e.extensionName for e in vk.vkEnumerateDeviceExtensionProperties(physical, None)}
        self.extensions = [name for name in _OPTIONAL if name in offered]
        is_newer = version >= vk.VK_MAKE_VERSION(1, 3, 0)
        self._spirv_version = 0x10600 if is_newer else 0x10500
        self.chain = vk.VkPhysicalDeviceFeatures2()
        self._links = [
            vk.VkPhysicalDeviceVulkan11Features(),
            vk.VkPhysicalDeviceVulkan12Features(),
            *([vk.VkPhysicalDeviceVulkan13Features()] if is_newer else []),
            *(_OPTIONAL[name]() for name in self.extensions),
        ]
        for link, following in itertools.pairwise([self.chain, *self._links]):
            link.pNext = vk.ffi.addressof(following)
        vk.vkGetPhysicalDeviceFeatures2(physical, vk.ffi.addressof(self.chain))
        self._names = set()
        for link in (self.chain.features, *self._links):
            for name in dir(link):
                if "robust" in name.lower():
                    setattr(link, name, 0)
                self._names |= {name} if getattr(link, name) == 1 else set()

        subgroups = vk.VkPhysicalDeviceSubgroupProperties()
        properties = vk.VkPhysicalDeviceProperties2(pNext=subgroups)
        vk.vkGetPhysicalDeviceProperties2(physical, vk.ffi.addressof(properties))
        for bit, name in enumerate(_SUBGROUP_OPERATIONS):
            if subgroups.supportedOperations >> bit & 1:
                self._names.add(f"GroupNonUniform{name}")

    def require(self, module: Module) -> None:
        """A driver that is given a module beyond its features may do anything."""
        if module.version > self._spirv_version:
            major, minor = divmod(module.version >> 8, 256)
            raise DeviceLimit(f"The device takes no SPIR-V {major}.{minor}. Compile for 1.5.")
        for capability in module.capabilities:
            if capability in _NEEDS and _NEEDS[capability] not in self._names:
                raise DeviceLimit(f"The device lacks {_NEEDS[capability]}, which the kernel uses.")
            if capability not in _NEEDS and capability not in _ALWAYS:
                uses = f" It uses {', '.join(module.extensions)}." if module.extensions else ""
                raise Unsupported(f"The lab does not enable SPIR-V capability {capability}.{uses}")
