"""HTML for people: the report of a simulation, and the live page of `lahar run`."""
