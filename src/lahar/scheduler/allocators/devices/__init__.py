"""Dynamic resource allocation: gives claims the devices that drivers publish in slices."""
