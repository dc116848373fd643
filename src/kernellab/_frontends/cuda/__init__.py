"""CUDA C++: a file to a cubin, and the parameters that its kernel takes."""
