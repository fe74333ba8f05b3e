"""The driver with no cluster: an in-memory store, a kubelet and a virtual clock."""
