"""An in-memory API server on a virtual clock."""
