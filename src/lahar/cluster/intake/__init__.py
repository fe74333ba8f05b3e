"""Keeps the cluster's state in step with the API objects."""
