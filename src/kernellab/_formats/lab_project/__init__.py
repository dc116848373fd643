"""Projects: a folder with a config.yaml, in the layout of GPU Kernel Lab or in the lab's own."""
