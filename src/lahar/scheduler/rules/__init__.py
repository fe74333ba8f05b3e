"""Rules about nodes, pods and queues that several plugins share, or that are always on."""
