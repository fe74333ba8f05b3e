"""One plugin a file, named as in `volcano-scheduler.conf`; `PLUGIN` is its class."""
