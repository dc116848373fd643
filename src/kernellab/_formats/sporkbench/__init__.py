"""Sporkbench: folders of Exo gemm and gemv procs with manifests, and its data file."""
