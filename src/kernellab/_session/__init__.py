"""The one loop: work items to jobs, jobs to executors, runs to a result."""
