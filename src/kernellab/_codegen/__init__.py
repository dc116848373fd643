"""The code that compilers emit: listings, differences, findings, expectations and counters."""
