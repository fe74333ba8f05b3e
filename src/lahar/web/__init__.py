"""What Lahar serves over HTTP."""
