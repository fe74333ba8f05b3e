"""The controllers for Jobs, PodGroups, Queues, CronJobs, JobFlows and HyperNodes.

They do no I/O.
"""
