"""The chart installed on a control plane that has no kubelet to run its Deployment."""

from lahar.sandbox.process import free_port
from tests.chart import NAMESPACE, arguments_of, rendered

_ADDRESSES = ("--listen-address", "--healthz-address", "--webhook-address")


class Release:
    """Its objects, with the webhooks pointed at a local port in place of their Service."""

    def __init__(self, cluster, *values):
        self.cluster = cluster
        self.port = free_port()
        self.objects = rendered(*values)
        for each in self.objects:
            for hook in each.get("webhooks", ()):
                path = hook["clientConfig"]["service"]["path"]
                hook["clientConfig"] = {"url": f"https://127.0.0.1:{self.port}{path}"}
        cluster.create(self.objects)
        self.kubeconfig = cluster.kubeconfig_for(NAMESPACE, "lahar")

    def start_replica(self, port=None):
        """Run what the Deployment would run, with its ServiceAccount's rights."""
        _, *arguments = arguments_of(self.objects)
        flags = [each for each in arguments if not each.startswith(_ADDRESSES)]
        if any(each.startswith("--webhook-address") for each in arguments):
            flags.append(f"--webhook-address=127.0.0.1:{port or self.port}")
        return self.cluster.run_lahar(*flags, kubeconfig=self.kubeconfig)
