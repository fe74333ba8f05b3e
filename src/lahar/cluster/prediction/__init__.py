"""Predicts how long pods will run, from the run times of similar pods that have ended."""
