"""Shares of GPU cards."""
