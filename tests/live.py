"""A real control plane as tests see it: blocking calls, and Lahar as a subprocess."""

import asyncio
import json
import re
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from lahar.api.devices import DeviceTaintRule
from lahar.api.meta import Resource
from lahar.api.pod import Pod
from lahar.kube.client import connect, path_of
from lahar.kube.transport import ApiError
from lahar.sandbox.binaries import binary
from lahar.sandbox.kubelet import Kubelet
from lahar.sandbox.process import Child, free_port
from lahar.sandbox.setup import create_all, install_crds
from tests.chart import NAMESPACE, rendered

VOLCANO = Path(__file__).resolve().parents[2] / "shared" / "volcano"
EVENTS = Resource("v1", "Event", "events")

# The server keeps these itself, or cannot list them.
_KEPT = {
    *("APIService", "Binding", "ComponentStatus", "CustomResourceDefinition", "FlowSchema"),
    *("IPAddress", "PriorityLevelConfiguration", "ServiceCIDR"),
}
_KEPT_GROUPS = ("authentication.k8s.io", "authorization.k8s.io", "events.k8s.io")


def eventually(condition, seconds=60):
    """The first true value of `condition()`, which may also say "not yet" by failing an assert."""
    deadline = time.monotonic() + seconds
    while True:
        late = time.monotonic() > deadline
        try:
            if value := condition():
                return value
        except AssertionError:
            if late:
                raise
        assert not late, f"still {value!r} after {seconds} s"
        time.sleep(0.05)


def volcano_crds():
    if not VOLCANO.exists():
        pytest.skip(f"Volcano's CRDs are not at {VOLCANO}")
    files = sorted((VOLCANO / "crds").glob("*.yaml"))
    return [yaml.load(file.read_bytes(), yaml.CSafeLoader) for file in files]


class Lahar(Child):
    """One `lahar run`."""

    def __init__(self, kubeconfig, log, flags, prelude=""):
        self.metrics_port, self.health_port = free_port(), free_port()
        command = [Path(sys.executable).with_name("lahar"), "run", f"--kubeconfig={kubeconfig}"]
        if prelude:  # Python to run first, such as to shorten a time that has no flag
            main = "from lahar.cli.app import main; main()"
            command[:1] = [sys.executable, "-c", f"{prelude}; {main}"]
        command += [f"--listen-address=127.0.0.1:{self.metrics_port}"]
        command += [f"--healthz-address=127.0.0.1:{self.health_port}"]
        super().__init__([*command, *flags], log)

    def fetch(self, path):
        """The page's text, or None if it is not served or tells of a failure."""
        port = self.metrics_port if path == "/metrics" else self.health_port
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), direct.open(f"http://127.0.0.1:{port}{path}", timeout=10) as page:
            return page.read().decode()

    def wait_until_ready(self):
        eventually(lambda: not self.running or self.fetch("/readyz"), 60)
        assert self.running, self.output()
        return self

    def metric(self, name, **labels):
        """The sum of the matching series, or None if there is none."""
        values = [
            sample.value
            for family in text_string_to_metric_families(self.fetch("/metrics"))
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    def wait_for_log(self, text, seconds=60):
        eventually(lambda: text in self.output(), seconds)


class Cluster:
    """Kinds are classes of `lahar.api`, or Resources. Objects are plain manifests."""

    def __init__(self, plane):
        self.plane = plane
        self.kubeconfig = plane.kubeconfig
        self.children = []
        self._tasks = []
        self._crds = None
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._closing = AsyncExitStack()
        self.client = self.call(self._closing.enter_async_context(connect(self.kubeconfig)))
        self.lahar_user = {"token": self._create_account()}
        """What Lahar runs as: a ServiceAccount with the chart's rights and no others."""
        self._built_in = {each["metadata"]["uid"] for _, each in self.call(self._everything())}

    def call(self, coroutine):
        """Run a coroutine, such as one of `self.client`'s, and return its result."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(120)

    def spawn(self, coroutine):
        """Run a coroutine until the test ends."""

        async def start():
            return asyncio.create_task(coroutine)

        self._tasks.append(self.call(start()))

    def create(self, *manifests):
        """Create them in order. Lists are flattened."""
        for each in manifests:
            if isinstance(each, list):
                self.create(*each)
            else:
                self.call(self.client.create(each))

    def create_many(self, manifests):
        """Create them quickly, in any order."""
        self.call(create_all(self.client, manifests))

    def configure(self, text):
        """Put a scheduler configuration where Volcano keeps it."""
        metadata = {"name": "volcano-scheduler-configmap", "namespace": "volcano-system"}
        namespace = {"kind": "Namespace", "metadata": {"name": "volcano-system"}}
        config = {
            "kind": "ConfigMap",
            "metadata": metadata,
            "data": {"volcano-scheduler.conf": text},
        }
        for each in (namespace, config):
            self.call(self.client.apply({"apiVersion": "v1"} | each))

    def get(self, kind, name, namespace="default"):
        """The object, or None."""
        return self.call(self.client.find(_resource(kind), namespace, name))

    def list(self, kind, namespace="", **selectors):
        """The objects, without the Events, Leases and such that the API server writes itself."""
        found = self.call(self.client.items(_resource(kind), namespace, **selectors))
        return [each for each in found if not _is_the_servers_own(each)]

    def patch(self, kind, name, patch, namespace="default", **how):
        return self.call(self.client.patch(_resource(kind), namespace, name, patch, **how))

    def delete(self, kind, name, namespace="default", **options):
        self.call(self.client.delete(_resource(kind), namespace, name, options))

    def events(self, name):
        return self.list(EVENTS, fields=f"involvedObject.name={name}")

    def kubectl(self, *arguments, stdin=None, check=True):
        """Run kubectl, with text or a list of manifests as its input."""
        if isinstance(stdin, list):
            stdin = json.dumps({"apiVersion": "v1", "kind": "List", "items": stdin})
        command = [binary("kubectl"), f"--kubeconfig={self.kubeconfig}"]
        command += [f"--cache-dir={self.plane.directory / 'kubectl'}", *arguments]
        result = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120)
        assert not (check and result.returncode), result.stderr
        return result

    def use_crds(self, crds):
        """Serve these definitions from now on. The `cluster` fixture puts Lahar's own back."""
        if crds != self._crds:
            self._crds = None
            self.call(install_crds(self.client, crds))
            self._crds = crds

    def remove_crd(self, name):
        self._crds = None
        self.kubectl("delete", "crd", name)
        eventually(lambda: name not in self.kubectl("api-resources", "-o=name", check=False).stdout)

    def placements(self, prefix=""):
        """The node of each bound pod whose name starts with `prefix`."""
        pods = {each["metadata"]["name"]: each["spec"].get("nodeName") for each in self.list(Pod)}
        return {name: node for name, node in pods.items() if node and name.startswith(prefix)}

    def wait_until_bound(self, prefix, count=1, seconds=60):
        eventually(lambda: len(self.placements(prefix)) == count, seconds)
        return self.placements(prefix)

    def phase(self, kind, name):
        status = (self.get(kind, name) or {}).get("status", {})
        return status.get("phase") or status.get("state", {}).get("phase")

    def token_for(self, namespace, account):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        answer = self.call(self.client.request("POST", path, {"spec": {}}))
        return json.loads(answer)["status"]["token"]

    def kubeconfig_for(self, namespace, account):
        """A kubeconfig with only the rights of a ServiceAccount."""
        user = {"token": self.token_for(namespace, account)}
        path = self.plane.directory / f"{account}.kubeconfig"
        return self.plane.write_kubeconfig(path, user, namespace=namespace)

    def run_lahar(self, *flags, kubeconfig=None, elect=False, wait=True, prelude=""):
        """Start `lahar run --validate`, and wait until it has listed the cluster."""
        log = self.plane.directory / f"lahar-{len(self.children)}.log"
        log.unlink(missing_ok=True)
        flags = ("--validate", f"--leader-elect={str(elect).lower()}", *flags)
        flags = (f"--leader-elect-resource-namespace={NAMESPACE}", *flags)
        kubeconfig = kubeconfig or self.plane.write_kubeconfig(
            self.plane.directory / f"lahar-{len(self.children)}.kubeconfig",
            self.lahar_user,
            namespace=NAMESPACE,
        )
        self.children.append(lahar := Lahar(kubeconfig, log, flags, prelude))
        return lahar.wait_until_ready() if wait else lahar

    def start_kubelet(self):
        self.spawn(Kubelet(self.client).run())

    def start_controller_manager(self):
        """For garbage collection, Deployments and the like. It takes a few seconds to act."""
        self.children.append(self.plane.start_controller_manager())

    def start_kube_scheduler(self, *flags):
        self.children.append(self.plane.start_kube_scheduler(*flags))

    def reset(self):
        """Stop what the test started and remove what it made. Fails if Lahar met a bug."""
        children, self.children = self.children, []
        for child in children:
            child.stop()
        logs = [child.output() for child in children if isinstance(child, Lahar)]
        print(*logs, sep="\n")
        try:
            self.call(self._stop_tasks())
        finally:
            self.call(self._remove_leftovers())
        assert not any("Traceback" in log for log in logs), "\n".join(logs)
        denied = re.findall(r".*serviceaccount:.* cannot .*", "\n".join(logs))
        assert not denied, f"chart/templates/rbac.yaml lacks a right: {denied}"

    def close(self):
        self.call(self._closing.aclose())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _create_account(self):
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
        objects = rendered("webhook.enabled=false", "createUserRoles=false", release="tested")
        self.create([each for each in objects if re.search("Role|ServiceAccount", each["kind"])])
        return self.token_for(NAMESPACE, "tested-lahar")

    async def _stop_tasks(self):
        tasks, self._tasks = self._tasks, []
        for task in tasks:
            task.cancel()
        for outcome in await asyncio.gather(*tasks, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome

    async def _everything(self):
        groups = json.loads(await self.client.request("GET", "/apis"))["groups"]
        versions = [
            group["preferredVersion"]["groupVersion"]
            for group in groups
            if group["name"] not in _KEPT_GROUPS
        ]
        versions += {each["groupVersion"] for g in groups for each in g["versions"]} & {
            DeviceTaintRule.resource.api_version
        }
        return [
            (resource, each)
            for version in ("v1", *versions)
            for resource in await self.client.resources(version)
            if resource.kind not in _KEPT
            for each in await self.client.items(resource)
        ]

    async def _remove_leftovers(self):
        left = [
            (resource, each)
            for resource, each in await self._everything()
            if each["metadata"]["uid"] not in self._built_in
            and (resource.kind == "Event" or not _is_the_servers_own(each))
        ]
        # Admission rules go first, as they could refuse the rest; namespaces go last.
        admission = [pair for pair in left if pair[0].api_version.startswith("admissionreg")]
        namespaces = [pair for pair in left if pair[0].kind == "Namespace"]
        for batch in (admission, [pair for pair in left if pair not in namespaces], namespaces):
            remaining = iter(batch)
            await asyncio.gather(*(self._remove(remaining) for _ in range(8)))

    async def _remove(self, objects):
        for resource, each in objects:
            metadata = each["metadata"]
            place = (resource, metadata.get("namespace", ""), metadata["name"])
            for attempt in range(50):  # a removed webhook is still called for a moment
                try:
                    if metadata.get("finalizers"):
                        await self.client.patch(*place, {"metadata": {"finalizers": None}})
                    await self.client.delete(*place, {"gracePeriodSeconds": 0})
                    if resource.kind == "Namespace":
                        final = await self.client.get(*place) | {"spec": {}}
                        await self.client.request("PUT", path_of(*place, "finalize"), final)
                    break
                except ApiError as error:
                    if error.code == 404:
                        break
                    if attempt == 49:
                        raise
                    await asyncio.sleep(0.1)


def _is_the_servers_own(manifest):
    writers = {each["manager"] for each in manifest["metadata"].get("managedFields", ())}
    return writers == {"kube-apiserver"} and manifest["kind"] != "Namespace"


def _resource(kind):
    return kind if isinstance(kind, Resource) else kind.resource
