"""The parts of an explanation. Nothing here changes what the scheduler decides."""
