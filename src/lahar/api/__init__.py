"""Typed Kubernetes and Volcano objects, and the writes that deciders ask for."""
