"""What is where: nodes, pods, jobs, queues and devices, and the transaction over them."""
