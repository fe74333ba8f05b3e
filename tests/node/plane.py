"""A control plane on this machine's loopback, and two guests that are its nodes."""

import json
import shlex
from contextlib import contextmanager

import yaml

from lahar.sandbox.control_plane import ControlPlane
from lahar.sandbox.process import LOOPBACK, Child, free_port
from tests.node import machine
from tests.node.disks import populate, tool, torch_disk

NODES = ("one", "two")
"""The API server reaches both through the first, so only the second may be killed."""

_SERVER_IN_GUESTS = "10.0.2.100"
_PROXY_IN_GUEST = "10.0.2.15:8131"


class PlaneForNodes(ControlPlane):
    """The sandbox's control plane, with the parts that real nodes and their pods need."""

    @classmethod
    def running_in(cls, directory):
        """The one that another process has started."""
        plane = cls(directory)
        config = yaml.safe_load(plane.kubeconfig.read_text())
        plane.port = int(config["clusters"][0]["cluster"]["server"].rpartition(":")[2])
        plane.token = config["users"][0]["user"]["token"]
        return plane

    def start_controller_manager(self):
        return self._start_component(
            "kube-controller-manager",
            f"--root-ca-file={self.certificate}",
            f"--service-account-private-key-file={self.certificate.with_suffix('.key')}",
        )

    def _start(self, name, *flags):
        if name == "kube-apiserver":
            dropped = ("--advertise-address", "--endpoint-reconciler", "--disable-admission")
            flags = (
                *(flag for flag in flags if not flag.startswith(dropped)),
                f"--advertise-address={_SERVER_IN_GUESTS}",
                "--kubelet-preferred-address-types=InternalIP",
                f"--egress-selector-config-file={self._write_egress()}",
            )
        return super()._start(name, *flags)

    def _write_egress(self):
        """Without it, the API server would dial the guests' addresses on the host's network."""
        transport = {"uds": {"udsName": str(self.directory / "egress")}}
        connection = {"proxyProtocol": "HTTPConnect", "transport": transport}
        config = {
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": "cluster", "connection": connection}],
        }
        (file := self.directory / "egress.json").write_text(json.dumps(config))
        return file


@contextmanager
def plane_with_nodes(directory, image_disk):
    """Starts everything, and does not wait for the guests to boot. Logs are kept in `directory`."""
    disks = [*machine.drive(image_disk), *machine.drive(torch_disk())]
    with PlaneForNodes(directory) as plane:
        plane.start_controller_manager()
        plane.start_kube_scheduler()  # for the chart's pods and the device plugin's
        proxy, *link = (f"{LOOPBACK}:{free_port()}" for _ in range(3))
        relay = [*tool("usr/bin/socat"), "UNIX-LISTEN:egress,fork,unlink-early", f"TCP:{proxy}"]
        plane.children["relay"] = Child(relay, directory / "relay.log", directory)
        for index, name in enumerate(NODES):
            _prepare_node(plane, index)
            network = _network(plane, index, proxy, link)
            plane.children[name] = machine.boot(plane.directory / name, *disks, *network)
        yield plane


def _prepare_node(plane, index):
    own, peer = index + 1, 2 - index
    given = machine.prepare(
        plane.directory / NODES[index],
        "node.sh",
        NAME=NODES[index],
        ADDRESS=f"10.0.3.{own}",
        PEER_ADDRESS=f"10.0.3.{peer}",
        PEER_PODS=f"10.88.{peer}.0/24",
    )
    plane.write_kubeconfig(given / "kubeconfig", server=f"https://{_SERVER_IN_GUESTS}:{plane.port}")
    bridge = {
        "cniVersion": "0.4.0",
        "name": "pods",
        "type": "bridge",
        "isDefaultGateway": True,
        "ipam": {"type": "host-local", "subnet": f"10.88.{own}.0/24"},
    }
    populate(given, {"cni/pods.conf": json.dumps(bridge)})


def _network(plane, index, proxy, link):
    """One card that reaches only the API server, and one whose cable is UDP to the other guest."""
    relay = shlex.join(map(str, [*tool("usr/bin/socat"), "-", f"TCP:{LOOPBACK}:{plane.port}"]))
    user = "user,id=eth0,restrict=on,ipv6=off"
    user += f",guestfwd=tcp:{_SERVER_IN_GUESTS}:{plane.port}-cmd:{relay}"
    if index == 0:
        user += f",hostfwd=tcp:{proxy}-{_PROXY_IN_GUEST}"
    return [
        *("-netdev", user),
        *("-device", "virtio-net-pci,netdev=eth0,romfile="),
        *("-netdev", f"socket,id=eth1,localaddr={link[index]},udp={link[1 - index]}"),
        *("-device", f"virtio-net-pci,netdev=eth1,romfile=,mac=52:54:00:00:03:0{index + 1}"),
    ]
