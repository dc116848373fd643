"""The user's files: reading, importing, finding their dependencies, and writing atomically."""
