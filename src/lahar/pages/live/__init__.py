"""The live page of `lahar run`, and its data."""
