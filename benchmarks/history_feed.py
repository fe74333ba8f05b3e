"""A stand-in for the API server, which streams the lives of Volcano Jobs at a set rate.

A real one cannot take that many writes on two cores. The objects are as large as real ones.
"""

import asyncio
import json
import re
import time
from bisect import bisect_left
from contextlib import suppress
from typing import Any, NamedTuple

from aiohttp import web

from lahar.api.meta import timestamp

NODES = 500
RUN_SECONDS = 5
GPUS = 2
_PATHS = {
    "Pod": "/api/v1/pods",
    "Job": "/apis/batch.volcano.sh/v1alpha1/jobs",
    "PodGroup": "/apis/scheduling.volcano.sh/v1beta1/podgroups",
}


def _objects(gang: int) -> dict[str, list[tuple[str, str, Any]]]:
    """By the stage of a Job's life, the kind, type and object of each event."""
    size = {"cpu": "8", "memory": "64Gi", "nvidia.com/gpu": str(GPUS)}
    env = [{"name": f"VARIABLE_{n}", "value": "x" * 30} for n in range(15)]
    container = {"name": "main", "image": "train", "env": env, "resources": {"limits": size}}
    spec = {"schedulerName": "volcano", "restartPolicy": "Never", "containers": [container]}
    fields = {f"f:field{n}": {"f:name": {}, "f:value": {}} for n in range(40)}
    common = {
        "namespace": "team-<TEAM>",
        "resourceVersion": "<VERSION>",
        "creationTimestamp": "<START>",
        "managedFields": [{"manager": "volcano", "fieldsV1": fields}],
    }
    owner = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "controller": True}
    owned = common | {"ownerReferences": [owner | {"name": "job-<JOB>", "uid": "<UID>-job"}]}

    def job(phase: str) -> Any:
        task = {"name": "w", "replicas": gang, "template": {"spec": spec}}
        return {
            "metadata": common | {"name": "job-<JOB>", "uid": "<UID>-job"},
            "spec": {"queue": "queue-<TEAM>", "minAvailable": gang, "tasks": [task]},
            "status": {"state": {"phase": phase, "lastTransitionTime": "<NOW>"}},
        }

    def group(phase: str) -> Any:
        return {
            "metadata": owned | {"name": "job-<JOB>-<UID>-job", "uid": "<UID>-group"},
            "spec": {"queue": "queue-<TEAM>", "minMember": gang},
            "status": {"phase": phase},
        }

    def pods(change: str, status: Any, *, bound: bool = True) -> list[tuple[str, str, Any]]:
        marks = {"volcano.sh/job-name": "job-<JOB>", "volcano.sh/task-spec": "w"}
        annotations = marks | {"scheduling.k8s.io/group-name": "job-<JOB>-<UID>-job"}
        meta = owned | {"labels": marks, "annotations": annotations}
        body = {"spec": spec | ({"nodeName": "node-<NODE>"} if bound else {}), "status": status}
        names = ({"name": f"job-<JOB>-w-{n}", "uid": f"<UID>-{n}"} for n in range(gang))
        return [("Pod", change, body | {"metadata": meta | each}) for each in names]

    def status(phase: str, state: Any) -> Any:
        kinds = ("PodScheduled", "Initialized", "ContainersReady", "Ready")
        return {
            "phase": phase,
            "startTime": "<START>",
            "conditions": [
                {"type": k, "status": "True", "lastTransitionTime": "<START>"} for k in kinds
            ],
            "containerStatuses": [{"name": "main", "state": state}],
        }

    done = status("Succeeded", {"terminated": {"exitCode": 0, "finishedAt": "<NOW>"}})
    return {
        "created": [
            ("Job", "ADDED", job("Pending")),
            ("PodGroup", "ADDED", group("Inqueue")),
            *pods("ADDED", {"phase": "Pending"}, bound=False),
        ],
        "started": [
            *pods("MODIFIED", {"phase": "Pending"}),
            *pods("MODIFIED", status("Running", {"running": {}})),
            ("PodGroup", "MODIFIED", group("Running")),
            ("Job", "MODIFIED", job("Running")),
        ],
        "ended": [*pods("MODIFIED", done), ("Job", "MODIFIED", job("Completed"))],
        "deleted": [
            ("Job", "DELETED", job("Completed")),
            ("PodGroup", "DELETED", group("Completed")),
            *pods("DELETED", done),
        ],
    }


def _template(event: Any) -> str:
    return re.sub("<([A-Z]+)>", r"%(\1)s", json.dumps(event)) + "\n"


class _Event(NamedTuple):
    version: int
    template: str
    job: int
    created: int
    delay: int

    def text(self) -> str:
        return self.template % {
            "JOB": self.job,
            "UID": f"{self.job * 2654435761 % 2**32:08x}-0000-4000-8000-{self.job:08x}",
            "TEAM": self.job % 20,
            "NODE": self.job % NODES,
            "START": timestamp(self.created),
            "NOW": timestamp(self.created + min(self.delay, RUN_SECONDS)),
            "VERSION": self.version,
        }


class Feed:
    """A Job's stages lie at least a second apart, so the recorder stores each of them."""

    def __init__(self, gang: int) -> None:
        self.app = web.Application()
        self.app.router.add_route("*", "/{path:.*}", self._handle)
        self.events = self.pods = 0
        self._gang = gang
        self._stages = {
            stage: [(k, _template({"type": t, "object": o})) for k, t, o in events]
            for stage, events in _objects(gang).items()
        }
        self._logs: dict[str, list[_Event]] = {path: [] for path in _PATHS.values()}

    async def run(self, rate: int, seconds: float) -> None:
        """Create pods at that rate, and return once the last has been deleted."""
        began, total = time.time(), int(rate * seconds) // self._gang
        delays = {"created": 0, "started": 1, "ended": RUN_SECONDS, "deleted": RUN_SECONDS + 1}
        reached = dict.fromkeys(delays, 0)
        while reached["deleted"] < total:
            await asyncio.sleep(0.02)
            for stage, delay in delays.items():
                due = min(int((time.time() - began - delay) * rate / self._gang), total)
                for index in range(reached[stage], due):
                    self._send(stage, index, int(began + index * self._gang / rate), delay)
                reached[stage] = max(reached[stage], due)
        self.pods = total * self._gang

    def _send(self, stage: str, index: int, created: int, delay: int) -> None:
        for kind, line in self._stages[stage]:
            self.events += 1
            self._logs[_PATHS[kind]].append(_Event(self.events + 1, line, index, created, delay))

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        if request.method == "POST":
            return web.json_response({"status": {"allowed": True}})
        if "watch" in request.query:
            return await self._watch(request)
        labels = {"nvidia.com/gpu.product": "H100"}
        names = (f"node-{n}" for n in range(NODES if request.path == "/api/v1/nodes" else 0))
        items = [{"metadata": {"name": name, "uid": name, "labels": labels}} for name in names]
        return web.json_response({"metadata": {"resourceVersion": "1", "uid": "1"}, "items": items})

    async def _watch(self, request: web.Request) -> web.StreamResponse:
        response, log = web.StreamResponse(), self._logs.get(request.path, [])
        await response.prepare(request)
        place = bisect_left(log, (int(request.query["resourceVersion"]) + 1,))
        deadline = time.monotonic() + int(request.query["timeoutSeconds"])
        with suppress(ConnectionError):
            while time.monotonic() < deadline:
                some = log[place : place + 200]
                place += len(some)
                await response.write("".join(each.text() for each in some).encode())
                await asyncio.sleep(0 if some else 0.02)
        return response
