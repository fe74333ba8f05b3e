"""The scheduler's cache of nodes, pods, jobs and queues, and the undo log for changes to it."""
