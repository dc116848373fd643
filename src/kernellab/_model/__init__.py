"""Immutable data that every other layer shares. Nothing here imports torch."""
