"""The waiting jobs: their order, and the changes that wake them."""
