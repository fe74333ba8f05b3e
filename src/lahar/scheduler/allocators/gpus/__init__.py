"""The allocator for GPUs that are shared card by card."""
