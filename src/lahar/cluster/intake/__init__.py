"""Applies watch events to the cluster's state."""
