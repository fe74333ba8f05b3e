"""Typed Kubernetes and Volcano objects, their rules, and the writes that can be made to them."""
