"""KernelBench, SOL-ExecBench, flashinfer-bench and GPU MODE, as Problems and Impls."""
