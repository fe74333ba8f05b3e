"""Fakes of the kubelet, and of the controllers that Kubernetes itself runs."""
