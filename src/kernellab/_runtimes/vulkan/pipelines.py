"""A shader, compiled by the driver, with descriptor sets for its slots."""

import functools
from dataclasses import dataclass
from typing import Any

import vulkan as vk

from kernellab._binaries.bindings import Slot
from kernellab._binaries.spirv.module import Module
from kernellab._binaries.spirv.shader import with_aliasing
from kernellab._runtimes.vulkan.device import Allocation, Device

_STAGE = vk.VK_SHADER_STAGE_COMPUTE_BIT
_KINDS = {False: vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, True: vk.VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER}


@dataclass(frozen=True)
class Recipe:
    """
    Attributes:
        slots: Each with whether it holds a uniform buffer.
        aliased: The variables that see the same memory as another.
    """

    module: Module
    entry: str
    slots: tuple[tuple[Slot, bool], ...]
    push_bytes: int
    constants: tuple[tuple[int, bytes], ...]
    aliased: frozenset[int]


@functools.cache
def pipeline_for(device: Device, recipe: Recipe) -> "Pipeline":
    return Pipeline(device.handle, recipe)


class Pipeline:
    def __init__(self, device: Any, recipe: Recipe) -> None:
        self._device = device
        self._kinds = {slot: _KINDS[is_uniform] for slot, is_uniform in recipe.slots}
        # A set that is skipped still needs a layout.
        count = max((slot.set for slot in self._kinds), default=0) + 1
        layouts = [self._set_layout(index) for index in range(count)]
        push = vk.VkPushConstantRange(stageFlags=_STAGE, offset=0, size=recipe.push_bytes)
        whole = vk.VkPipelineLayoutCreateInfo(
            pSetLayouts=layouts, pPushConstantRanges=[push] if recipe.push_bytes else None
        )
        self._layout = vk.vkCreatePipelineLayout(device, whole, None)
        most = max(len(self._kinds), 1)
        sizes = [vk.VkDescriptorPoolSize(type=k, descriptorCount=most) for k in _KINDS.values()]
        room = vk.VkDescriptorPoolCreateInfo(maxSets=count, pPoolSizes=sizes)
        pool = vk.vkCreateDescriptorPool(device, room, None)
        request = vk.VkDescriptorSetAllocateInfo(descriptorPool=pool, pSetLayouts=layouts)
        self._sets = vk.vkAllocateDescriptorSets(device, request)
        self._pipeline = self._compile(recipe)

    def point(self, slot: Slot, allocation: Allocation, nbytes: int) -> None:
        seen = vk.VkDescriptorBufferInfo(buffer=allocation.buffer, offset=0, range=nbytes)
        write = vk.VkWriteDescriptorSet(
            dstSet=self._sets[slot.set],
            dstBinding=slot.binding,
            descriptorCount=1,
            descriptorType=self._kinds[slot],
            pBufferInfo=[seen],
        )
        vk.vkUpdateDescriptorSets(self._device, 1, [write], 0, None)

    def bind(self, commands: Any, push: bytes) -> None:
        point, sets = vk.VK_PIPELINE_BIND_POINT_COMPUTE, self._sets
        vk.vkCmdBindPipeline(commands, point, self._pipeline)
        vk.vkCmdBindDescriptorSets(commands, point, self._layout, 0, len(sets), sets, 0, None)
        if push:
            content = vk.ffi.from_buffer(push)
            vk.vkCmdPushConstants(commands, self._layout, _STAGE, 0, len(push), content)

    def _set_layout(self, index: int) -> Any:
        bindings = [
            vk.VkDescriptorSetLayoutBinding(
                binding=slot.binding, descriptorType=kind, descriptorCount=1, stageFlags=_STAGE
            )
            for slot, kind in self._kinds.items()
            if slot.set == index
        ]
        layout = vk.VkDescriptorSetLayoutCreateInfo(pBindings=bindings or None)
        return vk.vkCreateDescriptorSetLayout(self._device, layout, None)

    def _compile(self, recipe: Recipe) -> Any:
        # Each structure owns the memory that it points to, so all are kept until the call is over.
        code = with_aliasing(recipe.module, set(recipe.aliased)).encode()
        source = vk.VkShaderModuleCreateInfo(codeSize=len(code), pCode=code)
        shader = vk.vkCreateShaderModule(self._device, source, None)
        values = vk.ffi.from_buffer(b"".join(v.ljust(8, b"\0") for _, v in recipe.constants))
        entries = [
            vk.VkSpecializationMapEntry(constantID=id_, offset=8 * index, size=len(value))
            for index, (id_, value) in enumerate(recipe.constants)
        ]
        constants = None
        if entries:
            constants = vk.VkSpecializationInfo(
                pMapEntries=entries, dataSize=len(values), pData=values
            )
        stage = vk.VkPipelineShaderStageCreateInfo(
            stage=_STAGE, module=shader, pName=recipe.entry, pSpecializationInfo=constants
        )
        wanted = [vk.VkComputePipelineCreateInfo(stage=stage, layout=self._layout)]
        try:
            return vk.vkCreateComputePipelines(self._device, vk.VK_NULL_HANDLE, 1, wanted, None)[0]
        finally:
            vk.vkDestroyShaderModule(self._device, shader, None)
