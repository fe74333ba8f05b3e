"""The CustomResourceDefinitions, generated from the API types.

They accept all that Volcano's accept, so either set can replace the other on a live cluster.
Reservation is Lahar's own.
"""

from typing import NamedTuple

from lahar.api import batch, cron, flow, numa, reservation, scheduling
from lahar.api.bus import Command
from lahar.api.meta import Manifest, Object, ObjectMeta
from lahar.api.pod import PodTemplate
from lahar.api.quantity import Quantity
from lahar.api.schema import Overrides, schema_of

_COUNT: Manifest = {"minimum": 0}
_POSITIVE: Manifest = {"minimum": 1}
_TEXT = schema_of(str, {})
_NUMBER = schema_of(int, {})
_FREE_FORM = schema_of(Manifest, {})
_RESOURCES = schema_of(dict[str, Quantity], {})


def _enum(default: str, *others: str) -> Manifest:
    return {"default": default, "enum": [default, *others]}


def _object(**properties: Manifest) -> Manifest:
    return {"type": "object", "properties": properties}


def _list(items: Manifest) -> Manifest:
    return {"type": "array", "items": items}


def _overrides() -> Overrides:
    """Return defaults, bounds, and the fields of Volcano's that Lahar stores without reading."""
    overrides: dict[type, dict[str, Manifest]] = {
        batch.JobSpec: {
            "queue": {"default": scheduling.DEFAULT_QUEUE},
            "maxRetry": _COUNT | {"default": 3},
            "minAvailable": _COUNT,
            "minSuccess": _POSITIVE,
            "ttlSecondsAfterFinished": _COUNT,
        },
        batch.TaskSpec: {
            "replicas": _COUNT,
            "minAvailable": _COUNT,
            "maxRetry": _COUNT,
            "template": schema_of(PodTemplate, {}),
        },
        batch.PartitionPolicy: {
            "totalPartitions": _POSITIVE,
            "partitionSize": _POSITIVE,
            "minPartitions": _COUNT | {"default": 0},
        },
        scheduling.NetworkTopology: {"mode": _enum("hard", "soft"), "highestTierAllowed": _COUNT},
        scheduling.PodGroupSpec: {
            "queue": {"default": scheduling.DEFAULT_QUEUE},
            "minMember": _COUNT,
        },
        scheduling.SubGroupPolicy: {
            "subGroupSize": _POSITIVE | {"default": 1},
            "minSubGroups": _COUNT | {"default": 0},
        },
        scheduling.QueueSpec: {
            "weight": _POSITIVE | {"maximum": 65535, "default": 1},
            "priority": _COUNT,
            "dequeueStrategy": _enum("traverse", "fifo"),
            "type": _TEXT,
            "extendClusters": _list(_object(name=_TEXT, weight=_NUMBER, capacity=_RESOURCES)),
        },
        scheduling.QueueStatus: {
            "reservation": _object(nodes=_list(_TEXT), resource=_RESOURCES),
            **dict.fromkeys(("pending", "inqueue", "running", "unknown", "completed"), _NUMBER),
        },
        scheduling.Member: {"type": {"enum": ["Node", "HyperNode"]}},
        scheduling.HyperNodeSpec: {"tier": _COUNT},
        scheduling.HyperNodeStatus: {
            "nodeCount": {"format": "int64"},
            "conditions": _list(_FREE_FORM),
        },
        numa.CpuInfo: dict.fromkeys(("numa", "socket", "core"), _COUNT),
        cron.CronJobSpec: {
            "concurrencyPolicy": _enum("Allow", "Forbid", "Replace"),
            "suspend": {"default": False},
            "startingDeadlineSeconds": _COUNT | {"format": "int64"},
            "successfulJobsHistoryLimit": _COUNT | {"default": 3},
            "failedJobsHistoryLimit": _COUNT | {"default": 1},
        },
        cron.ObjectReference: {"resourceVersion": _TEXT, "fieldPath": _TEXT},
        reservation.ReservationSpec: {"notice": {"default": reservation.DEFAULT_NOTICE}},
        reservation.Reservation: {"spec": {"required": ["start", "duration"]}},
        flow.JobFlowSpec: {"jobRetainPolicy": {"enum": ["retain", "delete"]}},
        flow.JobFlow: {"status": _FREE_FORM | _object(state=_object(phase=_TEXT))},
    }
    # The API types keep these as plain data to copy into Jobs. The schema types them as a Job's.
    job_spec = schema_of(batch.JobSpec, overrides)
    overrides[cron.JobTemplateSpec] = {"metadata": schema_of(ObjectMeta, {}), "spec": job_spec}
    overrides[flow.JobTemplate] = {"spec": job_spec}
    return overrides


class _Column(NamedTuple):
    name: str
    path: str
    type: str = "string"
    wide: bool = False


class _Definition(NamedTuple):
    kind: type[Object]
    description: str
    short_names: tuple[str, ...] = ()
    columns: tuple[_Column, ...] = ()


_AGE = _Column("Age", ".metadata.creationTimestamp", "date")

# Scripts parse these tables by position, so Volcano's columns come first and in its order.
_DEFINITIONS = (
    _Definition(
        batch.Job,
        "Tasks whose pods start together, with policies for when they fail or finish.",
        ("vcjob", "vj"),
        (
            _Column("Status", ".status.state.phase"),
            _Column("minAvailable", ".status.minAvailable", "integer"),
            _Column("Runnings", ".status.running", "integer"),
            _AGE,
            _Column("Queue", ".spec.queue", wide=True),
            _Column("Retries", ".status.retryCount", "integer", wide=True),
        ),
    ),
    _Definition(
        cron.CronJob,
        "Creates Jobs on a schedule.",
        ("cronvcjob", "cronvj"),
        (
            _AGE,
            _Column("Schedule", ".spec.schedule"),
            _Column("Suspend", ".spec.suspend", "boolean"),
            _Column("Last Schedule", ".status.lastScheduleTime", "date"),
        ),
    ),
    _Definition(
        Command,
        "Asks once for an action on a Job or a Queue.",
        (),
        (_AGE, _Column("Action", ".action"), _Column("Target", ".target.name")),
    ),
    _Definition(
        scheduling.PodGroup,
        "Pods that are scheduled as a gang.",
        ("pg", "podgroup-v1beta1"),
        (
            _Column("Status", ".status.phase"),
            _Column("minMember", ".spec.minMember", "integer"),
            _Column("Runnings", ".status.running", "integer"),
            _AGE,
            _Column("Queue", ".spec.queue", wide=True),
        ),
    ),
    _Definition(
        scheduling.Queue,
        "A share of the cluster that jobs are submitted to.",
        ("q", "queue-v1beta1"),
        (
            _Column("Parent", ".spec.parent"),
            _Column("State", ".status.state"),
            _Column("Weight", ".spec.weight", "integer"),
            _AGE,
        ),
    ),
    _Definition(
        scheduling.HyperNode,
        "A domain of the network, such as a rack, made of nodes or of other HyperNodes.",
        ("hn",),
        (
            _Column("Tier", ".spec.tier"),
            _Column("TierName", ".spec.tierName"),
            _Column("NodeCount", ".status.nodeCount", "integer"),
            _AGE,
        ),
    ),
    _Definition(
        flow.JobFlow,
        "Runs JobTemplates in the order of their dependencies.",
        ("jf",),
        (_Column("Status", ".status.state.phase"), _AGE),
    ),
    _Definition(flow.JobTemplate, "A Job's spec, for JobFlows to run.", ("jt",), (_AGE,)),
    _Definition(
        numa.Numatopology,
        "The NUMA cells of the node of the same name, and which of their CPUs are free.",
        ("numatopo",),
        (_AGE, _Column("Policy", ".spec.policies.TopologyManagerPolicy")),
    ),
    _Definition(
        reservation.Reservation,
        "Keeps nodes for some queues, or for maintenance, during a window of time.",
        ("resv",),
        (
            _Column("Status", ".status.phase"),
            _Column("Start", ".spec.start"),
            _Column("Duration", ".spec.duration"),
            _Column("Queues", ".spec.queues"),
            _Column("Nodes", ".status.nodeCount", "integer"),
            _Column("Late Jobs", ".status.lateJobCount", "integer"),
            _AGE,
        ),
    ),
)


def crds() -> list[Manifest]:
    overrides = _overrides()
    return [_crd(definition, overrides) for definition in _DEFINITIONS]


def _crd(definition: _Definition, overrides: Overrides) -> Manifest:
    resource = definition.kind.resource
    group, version = resource.api_version.split("/")
    schema = schema_of(definition.kind, overrides)
    schema["description"] = definition.description
    schema["properties"] |= {"apiVersion": _TEXT, "kind": _TEXT, "metadata": {"type": "object"}}
    columns = [
        {"name": name, "type": kind, "jsonPath": path} | ({"priority": 1} if wide else {})
        for name, path, kind, wide in definition.columns
    ]
    names: Manifest = {
        "kind": resource.kind,
        "listKind": f"{resource.kind}List",
        "plural": resource.plural,
        "singular": resource.kind.lower(),
    }
    if definition.short_names:
        names["shortNames"] = list(definition.short_names)
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "subresources": {"status": {}} if resource.status_subresource else {},
        "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": schema},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{resource.plural}.{group}"},
        "spec": {
            "group": group,
            "names": names,
            "scope": "Namespaced" if resource.namespaced else "Cluster",
            "versions": [served],
        },
    }
