"""The command line. A command imports its driver only when it runs."""
