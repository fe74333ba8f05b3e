"""The driver for a real cluster: watches, writes and leader election."""
