"""Is it right? Inputs, the tolerance, memory guards and the diagnosis."""
