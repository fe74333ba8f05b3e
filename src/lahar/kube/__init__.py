"""Talks to a real API server: credentials, informers, writes and leader election."""
