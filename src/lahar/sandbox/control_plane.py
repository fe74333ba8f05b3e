"""etcd and kube-apiserver on loopback, with their other components on request."""

import base64
import os
import secrets
import ssl
import time
from collections.abc import Sequence
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from typing import Self

from lahar.api.documents import format_yaml
from lahar.api.errors import InputError
from lahar.sandbox.binaries import binary
from lahar.sandbox.process import LOOPBACK, Child, free_port

_START_SECONDS = 120
# etcd has no authentication here, so it gets sockets in our private directory instead of ports.
# It wants their file names to look like HOST:PORT.
_ETCD_CLIENT = "unix://localhost:2379"
_ETCD_PEER = "unix://localhost:2380"


_DEVICE_GATES = (
    "--feature-gates=DRAPartitionableDevices=true,DRADeviceTaints=true,"
    "DRAExtendedResource=true,DRAConsumableCapacity=true"
)


class ControlPlane:
    """Keeps its files in `directory`, and resumes from the `etcd` folder there if there is one."""

    def __init__(
        self, directory: Path, api_server_flags: Sequence[str] = (), *, device_gates: bool = False
    ) -> None:
        """`device_gates` turns on the parts of dynamic resource allocation that are off in 1.34."""
        self.directory = directory.absolute()
        self.kubeconfig = self.directory / "kubeconfig"
        self.certificate = self.directory / "certs" / "apiserver.crt"
        self.port = free_port()
        self.token = secrets.token_urlsafe()
        self.children: dict[str, Child] = {}
        self._gates = [_DEVICE_GATES] * device_gates
        alpha = ["--runtime-config=resource.k8s.io/v1alpha3=true"] * device_gates
        self._api_server_flags = [*self._gates, *alpha, *api_server_flags]

    @property
    def server(self) -> str:
        return f"https://{LOOPBACK}:{self.port}"

    def __enter__(self) -> Self:
        self.directory.mkdir(parents=True, exist_ok=True)
        self.directory.chmod(0o700)
        try:
            self._start_etcd()
            self.start_api_server()
        except BaseException:
            self.stop()
            raise
        self.write_kubeconfig(self.kubeconfig)
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        for name, child in reversed(self.children.items()):
            child.stop(grace=5 if name == "etcd" else 0)  # it does not fsync, so let it flush

    def start_api_server(self) -> None:
        """Start it, or start it again on the same port, and wait until it is ready."""
        tokens = self.directory / "tokens.csv"
        tokens.write_text(f"{self.token},admin,admin,system:masters\n")
        key = self.certificate.with_suffix(".key")
        self._start(
            "kube-apiserver",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={self.port}",
            f"--etcd-servers={_ETCD_CLIENT}",
            f"--cert-dir={self.certificate.parent}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            "--allow-privileged",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            # These two wait for controllers that need not be running.
            "--disable-admission-plugins=TaintNodesByCondition,ServiceAccount",
            *self._api_server_flags,
        )
        deadline = time.monotonic() + _START_SECONDS
        while not (
            self._responds_ok("/readyz") and self._responds_ok("/api/v1/namespaces/default")
        ):
            for name in ("etcd", "kube-apiserver"):
                if not self.children[name].running:
                    raise InputError(f"{name} stopped. {self.children[name].log_tail()}")
            if time.monotonic() > deadline:
                log = self.children["kube-apiserver"].log_tail()
                raise InputError(f"kube-apiserver is not ready after {_START_SECONDS} s. {log}")
            time.sleep(0.05)

    def start_controller_manager(self) -> Child:
        # No node sends heartbeats, so the lifecycle controller would evict every pod.
        return self._start_component(
            "kube-controller-manager",
            "--controllers=*,-node-lifecycle-controller",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
        )

    def start_kube_scheduler(self, *flags: str) -> Child:
        """Start Kubernetes' own scheduler, with its client's rate limit lifted."""
        limits = ("--kube-api-qps=100000", "--kube-api-burst=100000")
        return self._start_component("kube-scheduler", *limits, *flags)

    def write_kubeconfig(
        self,
        path: Path,
        user: dict[str, object] | None = None,
        server: str = "",
        namespace: str = "",
    ) -> Path:
        """Write a kubeconfig for `user`, by default the administrator."""
        authority = base64.b64encode(self.certificate.read_bytes()).decode()
        cluster = {"server": server or self.server, "certificate-authority-data": authority}
        context = {"cluster": "lahar", "user": "lahar", "namespace": namespace or "default"}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lahar",
            "contexts": [{"name": "lahar", "context": context}],
            "clusters": [{"name": "lahar", "cluster": cluster}],
            "users": [{"name": "lahar", "user": user or {"token": self.token}}],
        }
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            file.write(format_yaml(config))
        return path

    def _start_etcd(self) -> None:
        self._start(
            "etcd",
            "--data-dir=etcd",
            f"--listen-client-urls={_ETCD_CLIENT}",
            f"--advertise-client-urls={_ETCD_CLIENT}",
            f"--listen-peer-urls={_ETCD_PEER}",
            f"--initial-advertise-peer-urls={_ETCD_PEER}",
            f"--initial-cluster=default={_ETCD_PEER}",
            f"--quota-backend-bytes={8 << 30}",
            "--heartbeat-interval=10",
            "--election-timeout=100",
            "--unsafe-no-fsync",
        )

    def _start_component(self, name: str, *flags: str) -> Child:
        common = (f"--kubeconfig={self.kubeconfig}", "--secure-port=0", "--leader-elect=false")
        return self._start(name, *common, *self._gates, *flags)

    def _start(self, name: str, *flags: str) -> Child:
        if name in self.children:
            self.children[name].stop()
        child = Child([binary(name), *flags], self.directory / f"{name}.log", self.directory)
        self.children[name] = child
        return child

    def _responds_ok(self, path: str) -> bool:
        try:
            context = ssl.create_default_context(cafile=self.certificate)
            connection = HTTPSConnection(LOOPBACK, self.port, timeout=5, context=context)
            try:
                connection.request("GET", path, headers={"Authorization": f"Bearer {self.token}"})
                return connection.getresponse().status == 200
            finally:
                connection.close()
        except (OSError, HTTPException):
            return False
