"""The scheduling loop: takes in changes, attempts each waiting job, and commits plans."""
