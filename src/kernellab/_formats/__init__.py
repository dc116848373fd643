"""Other tools' files, in and out. Nothing below this layer knows them."""
