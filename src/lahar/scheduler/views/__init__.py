"""Read-only answers about the scheduler: why a job waits, when it will start, and statistics."""
