"""From example arguments to a signature."""
