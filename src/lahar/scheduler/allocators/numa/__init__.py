"""Exclusive CPUs in NUMA cells, for the plugin `numa-aware`."""
