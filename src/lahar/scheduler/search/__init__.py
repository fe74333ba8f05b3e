"""Finds nodes for a gang, and the pods that must leave for it to fit."""
