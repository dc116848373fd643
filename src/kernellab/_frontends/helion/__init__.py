"""Helion: compiling and interpreting its kernels with no GPU, and their configurations."""
