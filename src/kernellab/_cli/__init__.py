"""The command line: parse, call, print. Its modules import nothing heavy until they run."""
