"""The allocator for persistent volumes."""
