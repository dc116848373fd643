"""What Triton's interpreter lacks, or does otherwise than an NVIDIA GPU.

These modules import Triton, so they load only once the interpreter is switched on.
"""
