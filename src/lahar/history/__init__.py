"""A cluster's history in a database: recording it, accounting for it, and replaying it."""
