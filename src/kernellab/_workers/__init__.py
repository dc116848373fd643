"""Where a job runs, and the entry point that runs it."""
