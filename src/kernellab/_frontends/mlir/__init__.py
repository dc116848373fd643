"""A `gpu.func` in an MLIR file, lowered to SPIR-V by MLIR's own tools."""
