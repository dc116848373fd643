"""CuTe DSL: compiling its kernels with no GPU."""
