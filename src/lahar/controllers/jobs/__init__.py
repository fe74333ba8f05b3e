"""The controller of Volcano Jobs."""
