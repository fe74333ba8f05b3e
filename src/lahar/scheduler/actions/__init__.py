"""Volcano's actions. Each makes a plan for one job, or says why it has none."""
