"""Allocators: each hands out one kind of device, piece by piece, on a node."""
