"""Readers of job logs, and the replay that each of them becomes."""
