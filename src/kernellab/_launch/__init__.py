"""Kernels in files: a frontend makes the binary, and a runtime launches it."""
