"""Readers of ELF, cubin and SPIR-V, and what follows from a binary alone."""
