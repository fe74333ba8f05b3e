"""What is handed out piece by piece on a node."""
