"""Is it right? Inputs, the allowance, memory guards and the diagnosis."""
