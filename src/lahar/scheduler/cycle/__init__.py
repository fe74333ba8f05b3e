"""The scheduling loop: applies changes, attempts each waiting job, and commits plans."""
