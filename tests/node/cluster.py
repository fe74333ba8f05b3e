"""The cluster of real nodes as tests see it."""

import json
import time

from lahar.api.batch import Job
from lahar.api.core import Node
from lahar.api.pod import Pod
from lahar.sandbox.binaries import binary
from lahar.sandbox.process import Child
from tests import live
from tests.chart import NAMESPACE
from tests.node.machine import tell_monitor
from tests.node.plane import NODES


def eventually(condition, seconds=300):
    """As `live.eventually`, but patient, and sparing of the CPU that the guests need."""

    def unhurried():
        time.sleep(0.5)
        return condition()

    return live.eventually(unhurried, seconds)


def is_ready(pod_or_node):
    conditions = pod_or_node["status"].get("conditions", ())
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


class RealCluster(live.Cluster):
    def apply(self, *manifests):
        for each in manifests:
            self.call(self.client.apply(each))

    def pods(self, job):
        return self.list(Pod, "default", labels=f"volcano.sh/job-name={job}")

    def logs(self, pod):
        return self.kubectl("logs", pod).stdout

    def wait_for_phase(self, job, phase, seconds=300):
        """Fails at once if the Job ends in another way."""
        endings = {phase, "Completed", "Failed", "Aborted", "Terminated"}
        eventually(lambda: self.phase(Job, job) in endings, seconds)
        assert self.phase(Job, job) == phase

    def wait_for_nodes(self):
        def check():
            nodes = self.list(Node)
            assert [each["metadata"]["name"] for each in nodes if is_ready(each)] == list(NODES)
            assert not any(each["spec"].get("taints") for each in nodes)
            return True

        eventually(check, 600)

    def kill(self, node):
        """Stop the machine dead, as a power cut would."""
        tell_monitor(self.plane.directory / node, "stop", "system_reset")

    def power_on(self, node):
        """Boot a machine that was killed. One that runs is left alone."""
        tell_monitor(self.plane.directory / node, "cont")

    def watch_pods(self):
        """From now on, `pod_events` has every change to a pod in `default`."""
        log = self.plane.directory / "pods.jsonl"
        log.unlink(missing_ok=True)
        path = "/api/v1/namespaces/default/pods"
        version = json.loads(self.call(self.client.request("GET", path)))["metadata"]
        path += f"?watch=1&resourceVersion={version['resourceVersion']}"
        command = [binary("kubectl"), f"--kubeconfig={self.kubeconfig}", "get", "--raw", path]
        self._watch = Child(command, log)
        self.children.append(self._watch)

    def pod_events(self):
        return [json.loads(line) for line in self._watch.output().split("\n")[:-1]]

    def describe(self):
        """Print what a reader of a failed test would ask for."""
        print(*map(_summary, self.pod_events()), sep="\n")
        for arguments in (
            ("get", "nodes,vcjob,pods", "--all-namespaces", "--output=wide"),
            ("events",),
            (
                "logs",
                "--selector=volcano.sh/job-name",
                "--all-containers",
                "--prefix",
                "--tail=100",
            ),
        ):
            done = self.kubectl(*arguments, check=False)
            print(done.stdout, done.stderr)

    def reset(self):
        """Empty `default` as a user would, so that a stuck pod fails the test."""
        try:
            for node in NODES:
                self.power_on(node)
                self.patch(Node, node, {"spec": {"unschedulable": None, "taints": None}}, "")
            self.kubectl("delete", "vcjob,pods", "--all", "--wait=false")
            self.wait_for_nodes()
            eventually(lambda: not self.list(Pod, "default"))
            self.kubectl("delete", "configmaps", "--all", f"--namespace={NAMESPACE}")
            self.kubectl("delete", "--raw", "/api/v1/namespaces/default/events")
        finally:
            super().reset()

    async def _remove_leftovers(self):
        """The nodes, and what runs on them outside `default`, serve the next test too."""

    def _create_account(self):
        account = ("serviceaccount", "tested-lahar", f"--namespace={NAMESPACE}")
        if self.kubectl("get", *account, check=False).returncode:
            return super()._create_account()
        return self.token_for(NAMESPACE, "tested-lahar")


def _summary(event):
    metadata, status = event["object"]["metadata"], event["object"]["status"]
    conditions = {each["type"]: each for each in status.get("conditions", ())}
    mark = conditions.get("DisruptionTarget", {})
    facts = {
        "node": event["object"]["spec"].get("nodeName"),
        "reason": status.get("reason"),
        "ready": conditions.get("Ready", {}).get("status"),
        "disrupted": mark and f"{mark.get('reason')}@{mark['lastTransitionTime']}",
        "deletion": metadata.get("deletionTimestamp"),
        "grace": metadata.get("deletionGracePeriodSeconds"),
        "generation": f"{status.get('observedGeneration')}/{metadata['generation']}",
    }
    for container in status.get("containerStatuses", ()):
        if end := container["state"].get("terminated"):
            facts["exit"] = f"{end['exitCode']}/{end['reason']}@{end['finishedAt']}"
    known = (f"{name}={value}" for name, value in facts.items() if value not in (None, {}))
    return " ".join([metadata["name"], metadata["uid"][:4], event["type"], status["phase"], *known])
