"""Ascend chips that pods share as vNPUs, through HAMi's device plugin."""
