"""Triton: its interpreter, its autotuner, and compiling its kernels with no GPU."""
