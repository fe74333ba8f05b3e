"""The engine: objects and a time in, binds and evictions out."""
