"""Jobs, tasks and queues, as the scheduler sees them."""
