"""One step of the user's program: tracing it, and swapping kernels into it."""
