"""Manifests whose containers can run on the nodes."""

from tests import builders
from tests.node.disks import GUEST
from tests.node.images import BUSYBOX, SKELETON

GPUS_PER_NODE = 2
_NO_TOKEN = {"automountServiceAccountToken": False}


def shell(script, **options):
    """Keywords for `tests.builders`: a pod that runs the script in BusyBox."""
    container = {"image": BUSYBOX, "command": ["sh", "-c", script]}
    # With no network or token to set up, it starts sooner.
    return {"container": container, "hostNetwork": True, **_NO_TOKEN, **options}


def debian(*command, folders=(), env=(), **container):
    """The same for a pod that runs the node's own programs, and may mount more of its folders."""
    paths = {f"host-{index}": path for index, path in enumerate(["/usr", *folders])}
    mounts = [{"name": name, "mountPath": path} for name, path in paths.items()]
    main = {"image": SKELETON, "command": list(command), "env": list(env), "volumeMounts": mounts}
    return {
        "container": main | container,
        "volumes": [{"name": name, "hostPath": {"path": path}} for name, path in paths.items()],
        "terminationGracePeriodSeconds": 1,
        # CoreDNS shares the emulated CPU, and can miss the usual five seconds.
        "dnsConfig": {"options": [{"name": "timeout", "value": "30"}]},
        **_NO_TOKEN,
    }


def device_plugin():
    pod = debian(
        *("python3", "-c", (GUEST / "device_plugin.py").read_text()),
        folders=["/var/lib/kubelet/device-plugins"],
        env=[{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
    )
    return builders.workload(
        "DaemonSet", "kube-system/gpus", schedulerName="default-scheduler", hostNetwork=True, **pod
    )
