"""Bundles: a captured CUDA launch as a folder of plain data."""
