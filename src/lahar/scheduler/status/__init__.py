"""Writes the status of PodGroups, pods and Queues."""
