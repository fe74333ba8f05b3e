"""The controllers for Jobs, PodGroups, Queues, CronJobs, JobFlows and HyperNodes, with no I/O."""
