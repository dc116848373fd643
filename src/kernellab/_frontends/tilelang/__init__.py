"""TileLang: compiling its kernels with no GPU."""
