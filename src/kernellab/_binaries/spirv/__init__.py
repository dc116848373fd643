"""The one reader of SPIR-V modules, for OpenCL kernels and for Vulkan shaders.

It reads what a host must know before a launch. It is no validator: modules that real compilers
emit and real drivers run often fail `spirv-val`.
"""
