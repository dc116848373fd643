"""Triton: its interpreter, its autotuner, and sending its kernels to a worker."""
