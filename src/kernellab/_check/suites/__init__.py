"""The check of a benchmark suite's problem, which brings its own inputs and its own rule."""
