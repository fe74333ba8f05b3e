"""Turns a finished simulation into reports and comparisons."""
