"""Where a pod's volumes let it go, and what readies them for it."""
