"""What a manifest may hold, beyond the fields that `lahar.api` declares."""

from datetime import datetime
from typing import Any

from lahar.api import batch, core, cron, devices, flow, pod, scheduling, storage
from lahar.api.meta import Model, ObjectMeta
from lahar.api.selectors import LabelSelector, NodeSelector, NodeSelectorTerm, Requirement


class RollingUpdate(Model, frozen=True):
    max_surge: int | str = "25%"
    max_unavailable: int | str = "25%"
    partition: int = 0


class Strategy(Model, frozen=True):
    """How a Deployment or a StatefulSet replaces its pods."""

    type: str = "RollingUpdate"
    rolling_update: RollingUpdate = RollingUpdate()


class WorkloadSpec(Model, frozen=True):
    """The spec of a Deployment, ReplicaSet, StatefulSet or batch/v1 Job."""

    template: dict[str, Any] = {}
    selector: LabelSelector | None = None
    replicas: int = 1
    pod_management_policy: str = "OrderedReady"
    strategy: Strategy = Strategy()
    update_strategy: Strategy = Strategy()
    volume_claim_templates: tuple[dict[str, Any], ...] = ()
    parallelism: int = 1
    completions: int | None = None
    completion_mode: str = "NonIndexed"
    backoff_limit: int = 6
    active_deadline_seconds: int | None = None
    suspend: bool = False


class BatchJobStatus(Model, frozen=True):
    start_time: datetime | None = None
    succeeded: int = 0
    failed: int = 0
    conditions: tuple[core.NodeCondition, ...] = ()


class ScopeRequirement(Model, frozen=True):
    scope_name: str
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class ScopeSelector(Model, frozen=True):
    match_expressions: tuple[ScopeRequirement, ...] = ()


WORKLOADS = (core.Deployment, core.ReplicaSet, core.StatefulSet, core.BatchJob)

RETYPED: dict[type, dict[str, Any]] = {
    ObjectMeta: {"generateName": str},
    pod.Container: {"command": tuple[str, ...], "args": tuple[str, ...]},
    pod.Toleration: {"tolerationSeconds": int},
    core.QuotaSpec: {"scopeSelector": ScopeSelector},
    core.BatchJob: {"spec": WorkloadSpec, "status": BatchJobStatus},
    batch.TaskSpec: {"template": pod.PodTemplate},
    cron.JobTemplateSpec: {"metadata": ObjectMeta, "spec": batch.JobSpec},
    flow.JobTemplate: {"spec": batch.JobSpec},
    WorkloadSpec: {
        "template": pod.PodTemplate,
        "volumeClaimTemplates": tuple[storage.PersistentVolumeClaim, ...],
    },
    **{kind: {"spec": WorkloadSpec} for kind in WORKLOADS if kind is not core.BatchJob},
}
"""By type, the fields that the simulator reads and that `lahar.api` omits or leaves untyped."""

_UNREAD = {
    ObjectMeta: "selfLink deletionGracePeriodSeconds finalizers managedFields clusterName",
    core.NodeSpec: "podCIDR podCIDRs providerID configSource externalID",
    core.NodeStatus: """phase addresses daemonEndpoints nodeInfo volumesInUse volumesAttached config
        runtimeHandlers features declaredFeatures""",
    core.Taint: "timeAdded",
    core.BudgetSpec: "unhealthyPodEvictionPolicy",
    pod.PodSpec: """automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks
        ephemeralContainers hostAliases hostIPC hostPID hostUsers hostname hostnameOverride
        imagePullSecrets os readinessGates schedulingGroup securityContext serviceAccount
        serviceAccountName setHostnameAsFQDN shareProcessNamespace subdomain workloadRef""",
    pod.Container: """env envFrom imagePullPolicy lifecycle livenessProbe readinessProbe
        resizePolicy restartPolicyRules securityContext startupProbe stdin stdinOnce
        terminationMessagePath terminationMessagePolicy tty volumeDevices volumeMounts
        workingDir""",
    pod.ContainerPort: "name",
    pod.ResourceRequirements: "claims",
    scheduling.QueueSpec: "extendClusters type state",
    WorkloadSpec: """minReadySeconds revisionHistoryLimit paused progressDeadlineSeconds
        serviceName persistentVolumeClaimRetentionPolicy ordinals podFailurePolicy successPolicy
        backoffLimitPerIndex maxFailedIndexes manualSelector ttlSecondsAfterFinished
        podReplacementPolicy managedBy""",
    core.PriorityClass: "apiVersion kind description",
    core.RuntimeClass: "apiVersion kind handler",
}
_COMPLETE_KINDS = (
    *(core.Node, core.PodDisruptionBudget, core.ResourceQuota, pod.Pod, *WORKLOADS),
    *(batch.Job, cron.CronJob, flow.JobFlow, flow.JobTemplate),
    *(scheduling.HyperNode, scheduling.PodGroup, scheduling.Queue),
)
_COMPLETE_PARTS = (
    *(LabelSelector, NodeSelector, NodeSelectorTerm, Requirement, core.QuotaSpec),
    *(RollingUpdate, Strategy),
    *(pod.Affinity, pod.NodeAffinity, pod.PodAffinity, pod.PodAffinityTerm, pod.PodTemplate),
    *(pod.Toleration, pod.PreferredNodes, pod.PreferredPods, pod.SpreadConstraint),
    *(batch.DependsOn, batch.JobSpec, batch.JobVolume, batch.PartitionPolicy, batch.Policy),
    *(batch.TaskSpec, cron.CronJobSpec, flow.Flow, flow.JobFlowSpec),
    *(scheduling.Guarantee, scheduling.HyperNodeSpec, scheduling.Member, scheduling.MemberSelector),
    *(scheduling.NetworkTopology, scheduling.NodeGroups, scheduling.PodGroupSpec),
    *(scheduling.QueueAffinity, scheduling.SubGroupPolicy),
    *(pod.PodResourceClaim, devices.DeviceClaim, devices.DeviceRequest, devices.ExactRequest),
    *(devices.DeviceConstraint, devices.DeviceClassSpec, devices.DeviceSelector, devices.Pool),
    *(devices.ResourceClaimSpec, devices.ResourceClaimTemplateSpec, devices.ResourceSliceSpec),
)

UNREAD: dict[type, frozenset[str]] = {
    **dict.fromkeys(_COMPLETE_KINDS, frozenset({"apiVersion", "kind", "status"})),
    **dict.fromkeys(_COMPLETE_PARTS, frozenset()),
    **{model: frozenset(names.split()) for model, names in _UNREAD.items()},
}
"""The fields that exist but are not read. Any field may appear in a type that is not listed."""
