"""`lahar run`: connects the scheduler, controllers and webhooks to a cluster, and serves HTTP."""
