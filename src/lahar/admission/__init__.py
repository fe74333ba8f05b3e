"""Defaulting and validation of Volcano's objects, as pure functions."""
