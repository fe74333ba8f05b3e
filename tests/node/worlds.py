"""The two places in which a scenario runs. Each does the same deeds in its own way."""

import json
import time
from abc import ABC, abstractmethod

from lahar.api.batch import Job
from lahar.api.core import Node
from lahar.api.pod import Pod
from tests import builders
from tests.node.cluster import eventually
from tests.node.plane import NODES
from tests.node.scenarios import JobOutcome
from tests.node.workloads import GPUS_PER_NODE, debian, shell

CONFIG = """
actions: enqueue, allocate, preempt, backfill
tiers:
- plugins: [{name: priority}, {name: gang, enablePreemptable: false}]
- plugins: [{name: predicates}, {name: nodeorder}]
"""
_STEADY_SECONDS = 10


class World(ABC):
    """`cluster` is a simulated one of `tests.builders`, or a real one."""

    def __init__(self, cluster):
        self.cluster = cluster

    def start(self, *jobs, node=None):
        """Submit Jobs, to one node if it is named, and wait until they run."""
        others = [name for name in NODES if node not in (None, name)]
        for name in others:
            self._patch_node(name, {"spec": {"unschedulable": True}})
        self.submit(*jobs)
        sizes = {job["metadata"]["name"]: job["spec"]["tasks"][0]["replicas"] for job in jobs}
        self._wait_for({name: JobOutcome("Running", runs=size) for name, size in sizes.items()})
        for name in others:
            self._patch_node(name, {"spec": {"unschedulable": None}})

    def expect(self, **fates):
        """The Jobs of these names come to these fates, and stay there."""
        self._wait_for(fates)
        self._linger()
        assert self._fates(fates) == fates

    def expect_disruption(self, job, words):
        """The Job gets a PodDisrupted Event with these words."""

        def told():
            assert words in "\n".join(self._disruptions(job))
            return True

        self._eventually(told)

    def delete_pod(self, name):
        self.cluster.delete(Pod, name)

    def taint(self, node, taint):
        taints = self._manifest(Node, node)["spec"].get("taints", [])
        self._patch_node(node, {"spec": {"taints": [*taints, taint]}})

    def nodes_in_use(self):
        running = (pod for pod in self._pods() if pod["status"]["phase"] == "Running")
        return {pod["spec"]["nodeName"] for pod in running}

    def _wait_for(self, fates):
        def reached():
            assert self._fates(fates) == fates
            return True

        self._eventually(reached)

    def _fates(self, jobs):
        def fate(job):
            status = self._manifest(Job, job).get("status", {})
            phase = status.get("state", {}).get("phase")
            return JobOutcome(phase, status.get("retryCount", 0), self._runs(job))

        return {job: fate(job) for job in jobs}

    @abstractmethod
    def submit(self, *manifests): ...

    @abstractmethod
    def drain(self, node): ...

    @abstractmethod
    def fill_unseen(self, node):
        """Take the node's CPU in a way that its kubelet knows of, and no scheduler does."""

    @abstractmethod
    def kill(self, node): ...

    @abstractmethod
    def power_on(self, node): ...


class Simulated(World):
    def __init__(self):
        nodes = [builders.node(name, cpu=1, memory="3Gi", gpus=GPUS_PER_NODE) for name in NODES]
        super().__init__(builders.cluster(nodes, config=CONFIG).run(0))

    def submit(self, *manifests):
        self.cluster.submit(*manifests)

    def drain(self, node):
        self._patch_node(node, {"spec": {"unschedulable": True}})
        mark = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "EvictionByEvictionAPI",
            "lastTransitionTime": self.cluster.simulation.clock.timestamp,
        }
        for pod in self._pods():
            if pod["spec"].get("nodeName") == node:
                name, conditions = pod["metadata"]["name"], pod["status"]["conditions"]
                self.cluster.patch(Pod, name, {"status": {"conditions": [*conditions, mark]}})
                self.delete_pod(name)

    def fill_unseen(self, node):
        self._set_kubelet(node, "rejecting")

    def kill(self, node):
        self._set_kubelet(node, "down")

    def power_on(self, node):
        self._set_kubelet(node, "up")

    def _disruptions(self, job):
        return [event.message for event in self.cluster.events(job, "PodDisrupted")]

    def _set_kubelet(self, node, state):
        self._patch_node(node, {"metadata": {"annotations": {"lahar.dev/kubelet": state}}})

    def _eventually(self, condition):
        self._linger()
        assert condition()

    def _linger(self):
        self.cluster.run_for("10m")

    def _runs(self, job):
        return self.cluster.attempts(job)

    def _pods(self):
        return [self._manifest(Pod, name) for name in self.cluster.names(Pod)]

    def _manifest(self, kind, name):
        return self.cluster.manifest(kind, name)

    def _patch_node(self, name, patch):
        self.cluster.patch(Node, name, patch)


class Real(World):
    def __init__(self, cluster):
        super().__init__(cluster)
        cluster.configure(CONFIG)
        cluster.run_lahar()

    def submit(self, *manifests):
        self.cluster.apply(*manifests)

    def drain(self, node):
        self.cluster.kubectl("drain", node, "--ignore-daemonsets")

    def fill_unseen(self, node):
        """A static pod in a namespace that does not exist, so that it gets no mirror pod."""
        idle = 'trap "exit" TERM; sleep inf & wait'
        static = json.dumps(builders.pod("nowhere/static", cpu="900m", **shell(idle)))
        folder = "/etc/kubernetes/manifests"
        script = f'trap "rm {folder}/static.json" EXIT; echo "$0" > {folder}/static.json; {idle}'
        keeper = debian("busybox", "sh", "-c", script, static, folders=[folder])
        keeper["terminationGracePeriodSeconds"] = 60
        self.cluster.create(builders.pod("keeper", node=node, restartPolicy="Never", **keeper))
        path = f"/api/v1/nodes/{node}/proxy/runningpods/"
        eventually(
            lambda: b"nowhere" in self.cluster.call(self.cluster.client.request("GET", path))
        )

    def kill(self, node):
        self.cluster.kill(node)

    def power_on(self, node):
        self.cluster.power_on(node)

    def _disruptions(self, job):
        events = self.cluster.events(job)
        return [each["message"] for each in events if each["reason"] == "PodDisrupted"]

    def _eventually(self, condition):
        eventually(condition, 420)

    def _linger(self):
        time.sleep(_STEADY_SECONDS)

    def _runs(self, job):
        pods = (event["object"] for event in self.cluster.pod_events())
        bound = (pod["metadata"] for pod in pods if pod["spec"].get("nodeName"))
        return len({meta["uid"] for meta in bound if meta["name"].startswith(f"{job}-")})

    def _pods(self):
        return self.cluster.list(Pod, "default", labels="volcano.sh/job-name")

    def _manifest(self, kind, name):
        return self.cluster.get(kind, name)

    def _patch_node(self, name, patch):
        self.cluster.patch(Node, name, patch, "")
