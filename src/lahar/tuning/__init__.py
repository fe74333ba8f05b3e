"""The search for a better scheduler configuration, by simulating a history under many."""
