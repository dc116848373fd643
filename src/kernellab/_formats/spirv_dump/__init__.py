"""The folders that Triton for Intel GPUs dumps for SPIRVRunner."""
