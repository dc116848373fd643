"""Taking launches out of a running program. Nothing here imports torch."""
