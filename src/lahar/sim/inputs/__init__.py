"""Reads, checks and orders the manifests that a simulation starts from."""
