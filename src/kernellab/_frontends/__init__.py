"""What the lab needs to know of each language."""
