"""Exo: a Python file goes through exocc and a C or CUDA compiler, and becomes a library."""
