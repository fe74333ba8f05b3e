"""Dry runs on a copy of a cluster: why a job waits, and what Lahar would do."""
