"""Holds: the room that a waiting job keeps from less important jobs."""
