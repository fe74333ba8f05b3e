"""`lahar sandbox`: a real control plane on loopback, with a fake kubelet."""
