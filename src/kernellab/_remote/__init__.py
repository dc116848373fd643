"""Cases on other GPUs than one's own: all of this machine's, one over ssh, or a Ray cluster's."""
