"""The report of a simulation or a comparison."""
