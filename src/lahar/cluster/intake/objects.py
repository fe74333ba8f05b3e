"""Applies changes to nodes, queues, PodGroups and other objects to the cluster's state."""

import itertools
from collections.abc import Collection
from functools import lru_cache

from lahar.api import batch, keys, scheduling
from lahar.api.core import SYSTEM_PRIORITIES, ConfigMap, Namespace, Node, PriorityClass
from lahar.api.disruptions import disruptions_of
from lahar.api.duration import parse_duration
from lahar.api.errors import InputError, at
from lahar.api.meta import Object, key_of, seconds
from lahar.api.pod import Pod
from lahar.api.quantity import CPU, MEMORY, NOT_ON_NODES, Quantity, Resources, parse_resources
from lahar.api.queue_rules import NO_RULES
from lahar.api.reservation import Reservation
from lahar.api.scheduling import PodGroup, PodGroupSpec
from lahar.cluster.events import Freed
from lahar.cluster.intake.pods import TRUE, PodIntake
from lahar.cluster.intake.queue_rules import inherit_rules, read_rules
from lahar.cluster.model.inventory import AnyInventory
from lahar.cluster.model.job import NO_SPEC, Job, creates_pods
from lahar.cluster.model.task import FOREVER, PLACED
from lahar.cluster.state import Cluster

PODS_GONE = "PodsGone"
"""The reason of a PodGroup's condition when it had pods and has none."""
_WAITING_TIME, _OLD_WAITING_TIME = "volcano.sh/sla-waiting-time", "sla-waiting-time"


class Intake:
    def __init__(
        self,
        cluster: Cluster,
        scheduler_names: Collection[str],
        default_queue: str,
        node_selector: Collection[tuple[str, str]],
    ) -> None:
        self.pods = PodIntake(cluster, scheduler_names)
        self._cluster = cluster
        self._scheduler_names = scheduler_names
        self._default_queue = default_queue
        self._node_selector = node_selector
        self._arrivals = itertools.count()
        self._default_priority = 0
        self._owned: dict[str, dict[Job, None]] = {}
        """Jobs by the key of the Volcano Job that their group names as its owner."""
        self._owner_arrivals: dict[str, int] = {}
        """By the uid of a Volcano Job, the `arrival` of its first group."""

    def observe(self, obj: Object, now: float) -> None:
        if type(obj) is Pod:
            self.pods.observe(obj, now)
        else:
            self._set(obj, now, exists=True)

    def forget(self, obj: Object, now: float) -> None:
        if type(obj) is Pod:
            self.pods.forget(obj)
        else:
            self._set(obj, now, exists=False)

    def catch_up(self, now: float) -> None:
        """Let the inventories work in what has changed, and read again what that outdates."""
        cluster = self._cluster
        while cluster.catch_up_at <= now:
            cluster.catch_up_at = FOREVER
            for inventory in cluster.inventories:
                outdated = inventory.catch_up(now)
                for row in outdated.rows:
                    cluster.nodes.set(row, cluster.nodes.objects[row], self._offered(row))
                for task in outdated.requests:
                    self.pods.read_again(task, now)
                for task in outdated.grants:
                    self.pods.read_again(task, now, always=True)
                for row in outdated.rows:
                    self._devices_changed(inventory, row, now)

    def apply_queue_rules(self, now: float) -> None:
        """Call it after queues have changed."""
        for job in inherit_rules(self._cluster):
            self._read_controls(job, now)
            self._cluster.changes.jobs[job] = None

    def read_again_if_outdated(self, now: float) -> None:
        """Read all nodes and pods again, if an inventory now reads them differently."""
        cluster = self._cluster
        if not any(each.outdated for each in cluster.inventories):
            return
        for inventory in cluster.inventories:
            inventory.outdated = False
        cluster.shapes.reset()
        cluster.device_revisions.update(task.row for task in cluster.in_prebind if task.grants)
        tasks = list(cluster.all_tasks())
        with self.pods.recounting(tasks, now):
            for node in filter(None, list(cluster.nodes.objects)):
                self._set_node(node.key, node, now)
            for task in tasks:
                task.shape = cluster.shapes.of(task.pod)
        cluster.events.kinds.add(Node)

    def is_ours(self, job: Job) -> bool:
        """A group with no pod yet is ours if its Job's scheduler, by default `volcano`, is."""
        named = job.owner.spec.scheduler_name if job.owner else ""
        return bool(job.tasks) or (named or "volcano") in self._scheduler_names

    def discard_if_gone(self, job: Job) -> None:
        if job.group is None and not job.tasks and self._cluster.jobs.get(job.key) is job:
            del self._cluster.jobs[job.key]
            if job.queue:
                del job.queue.jobs[job]

    def _set(self, obj: Object, now: float, *, exists: bool) -> None:
        cluster = self._cluster
        if isinstance(obj, PodGroup):
            job = self.pods.job(obj.key)
            if exists or job.uid in (obj.metadata.uid, ""):
                self._set_group(job, obj if exists else None, now)
        elif isinstance(obj, Node):
            self._set_node(obj.metadata.name, obj if exists and self._selects(obj) else None, now)
        elif isinstance(obj, scheduling.Queue):
            self._set_queue(obj.metadata.name, obj if exists else None)
        elif isinstance(obj, Namespace):
            if cluster.peers.label_namespace(obj.key, obj.metadata.labels if exists else None):
                cluster.events.kinds.add(Namespace)
        else:
            self._store(obj, now, exists=exists)

    def _store(self, obj: Object, now: float, *, exists: bool) -> None:
        cluster, kind = self._cluster, type(obj)
        if type(obj) is Reservation and exists and _only_status_differs(cluster, obj):
            cluster.stored(kind)[obj.key] = obj
            return
        if exists:
            cluster.stored(kind)[obj.key] = obj
        else:
            cluster.stored(kind).pop(obj.key, None)
        cluster.revisions[kind] += 1
        if kind is batch.Job:
            if not exists:
                self._owner_arrivals.pop(obj.metadata.uid, None)
            for job in self._owned.get(obj.key, ()):
                self._read_owner(job, now)
            return
        cluster.events.kinds.add(kind)
        for inventory in cluster.inventories:
            named = kind is ConfigMap and obj.key == inventory.configmap
            for name in inventory.notice(obj) if named or kind in inventory.watches else ():
                if name in cluster.nodes.row_of:
                    self._devices_changed(inventory, cluster.nodes.row_of[name], now)
        self.read_again_if_outdated(now)
        if kind is PriorityClass:
            classes = cluster.stored(PriorityClass).values()
            self._default_priority = min((c.value for c in classes if c.global_default), default=0)
            for job in cluster.jobs.values():
                self._read_priority(job)

    def _selects(self, node: Node) -> bool:
        labels = node.metadata.labels
        return not self._node_selector or any(labels.get(k) == v for k, v in self._node_selector)

    def _set_node(self, name: str, node: Node | None, now: float) -> None:
        cluster, nodes = self._cluster, self._cluster.nodes
        if node is None and name not in nodes.row_of:
            return
        row = nodes.row(name)
        if node:
            try:
                parse_resources(node.status.capacity | node.status.allocatable)
            except InputError as error:
                cluster.changes.faults.append((node.ref, f"{error}; the node is not used"))
                node = None
        old = nodes.objects[row]
        changed = [each for each in cluster.inventories if each.set_node(row, node)]
        offered = self._offered(row)
        if old and node and not changed and _same_node(old, node):
            if old.status.images == node.status.images:
                nodes.objects[row] = node
            else:
                nodes.set(row, node, offered)
            return
        nodes.set(row, node, offered)
        for inventory in changed:
            self._devices_changed(inventory, row, now)
        if node is None:
            cluster.recycle_rows({row})
        cluster.events.kinds.add(Node)

    def _offered(self, row: int) -> Resources:
        return {k: n for each in self._cluster.inventories for k, n in each.offers(row).items()}

    def _devices_changed(self, inventory: AnyInventory, row: int, now: float) -> None:
        cluster = self._cluster
        cluster.device_revisions[row] += 1
        cluster.events.kinds.add(Node)
        users = [t for t in cluster.tasks_on[row] if t.confirmed and inventory in t.shape.requests]
        with self.pods.recounting(users, now):
            pass  # counting a bound pod in recovers its grants

    def _set_queue(self, name: str, source: scheduling.Queue | None) -> None:
        queues = self._cluster.queues
        queue = queues.get(name)
        old = queue.object
        if old and source and _same_queue(old, source):
            queue.object = source
            return
        queues.set(queue, source)
        read_rules(self._cluster, queue)
        if source and queue.spec_fault:
            self._cluster.changes.faults.append((source.ref, queue.spec_fault))
        if source and source.spec.weight < 0:
            fault = f"weight: {source.spec.weight} is negative, so 1 is used"
            self._cluster.changes.faults.append((source.ref, fault))
        self._cluster.events.kinds.add(scheduling.Queue)

    def _set_group(self, job: Job, group: PodGroup | None, now: float) -> None:
        old, changes = job.group, self._cluster.changes
        # A group that was assumed (it has no uid) keeps its place when the real one comes.
        if old and group and _same_group(old, group):
            job.group = group
            if old.metadata.uid:
                changes.statuses.append(job)
            else:
                changes.jobs[job] = None
            return
        changes.jobs[job] = None
        before = _eviction_terms(job) if job.states[PLACED] else None
        self.pods.withdraw_placeholders(job)
        if job.owner_key:
            del self._owned[job.owner_key][job]
            if not self._owned[job.owner_key]:
                del self._owned[job.owner_key]
        job.owner_key = _owner_key(group)
        if job.owner_key:
            self._owned.setdefault(job.owner_key, {})[job] = None
        if group and (old is None or old.metadata.uid != group.metadata.uid):
            if old is None or old.metadata.uid:
                job.created = seconds(group.metadata.creation_timestamp, now)
                job.arrival = next(self._arrivals)
                job.phase = "Pending"
                job.had_pods = _shows_pods(group) or bool(job.tasks and old is None)
            job.automatic = group.is_automatic
            job.phase = group.status.phase or job.phase
        job.group = group
        job.version += 1
        job.owner_version += 1
        self._read_spec(job, now)
        self._read_priority(job)
        self._read_owner(job, now)
        if group and job.states[PLACED] and before != _eviction_terms(job):
            self._recount_tallies(job, now)
            self._cluster.events.anything = True

    def _read_spec(self, job: Job, now: float) -> None:
        group, spec = job.group, job.group.spec if job.group else NO_SPEC
        job.fault, job.min_resources = "", {}
        try:
            _check_sizes(spec)
            if spec.min_resources:
                job.min_resources = _requested(tuple(spec.min_resources.items()))
            for policy in spec.sub_group_policy:
                with at("subGroupPolicy"):
                    if policy.label_selector:
                        policy.label_selector.compile()
        except InputError as error:
            assert group is not None
            job.fault = f"its PodGroup is invalid: {error}"
            self._cluster.changes.faults.append((group.ref, str(error)))
            spec = PodGroupSpec(queue=spec.queue)
        marks = group.metadata.annotations if group else {}
        key = _WAITING_TIME if _WAITING_TIME in marks else _OLD_WAITING_TIME
        job.waiting_time = self._duration(job, key, marks[key]) if key in marks else None

        # Pods that outlive their group count against its queue until they are gone.
        queue = job.queue if job.tasks else None
        if group:
            queue = self._cluster.queues.get(spec.queue or self._default_queue)
        regrouped = queue is not job.queue or spec.sub_group_policy != job.spec.sub_group_policy
        if regrouped and job.tasks:
            with self.pods.recounting(job.tasks.values(), now):
                job.set_spec(spec, queue)
        else:
            job.set_spec(spec, queue)

    def _read_priority(self, job: Job) -> None:
        classes = self._cluster.stored(PriorityClass)
        name = job.spec.priority_class_name
        if name in classes:
            priority = classes[name].value
        else:
            priority = SYSTEM_PRIORITIES.get(name, self._default_priority)
        if priority != job.priority:
            job.set_priority(priority)
            if job.group and job.states[PLACED]:
                self._cluster.events.anything = True
            self._cluster.changes.jobs[job] = None

    def _read_owner(self, job: Job, now: float) -> None:
        old = job.owner
        owner = self._cluster.stored(batch.Job).get(job.owner_key)
        named = job.group.metadata.controller if owner and job.group else None
        job.set_owner(owner if owner and named and named.uid == owner.metadata.uid else None)
        if not (old and job.owner and _creates_alike(old, job.owner)):
            job.owner_version += 1
            self._cluster.changes.jobs[job] = None
            if job.states[PLACED] and job.owner_creates:
                self._cluster.events.anything = True
        if job.owner:
            # A Job keeps its age when it restarts, though it then gets a new group.
            job.created = seconds(job.owner.metadata.creation_timestamp, job.created)
            job.arrival = self._owner_arrivals.setdefault(job.owner.metadata.uid, job.arrival)
            job.disruptions = disruptions_of(job.owner)
        marks = job.group.metadata.annotations if job.group else {}
        limit = self._duration(job, keys.TIME_LIMIT, marks.get(keys.TIME_LIMIT))
        if limit is None and job.owner:
            limit = self._duration(job, "runningEstimate", job.owner.spec.running_estimate)
        job.own_limit = limit
        self._read_controls(job, now)
        if not job.ready or job.placeholders:
            self._cluster.changes.jobs[job] = None

    def _read_controls(self, job: Job, now: float) -> None:
        """Read whose the job is, how it is steered, and what its queue makes of its time limit."""
        cluster, source = self._cluster, job.owner or job.group
        marks = source.metadata.annotations if source else {}
        rules, top = job.queue.rules if job.queue else NO_RULES, cluster.queues.top
        limit = min(job.own_limit or rules.default_time_limit, rules.max_time_limit)
        has_ended = job.group is not None and keys.ENDED in job.group.metadata.annotations
        limits = (limit, rules.max_time_limit, rules.enforce_time_limit, has_ended)
        is_default = limit < FOREVER and not job.own_limit
        before = (job.declared_limit, job.max_limit, job.is_limit_enforced, job.has_ended)
        if limits != before or is_default != job.is_limit_default:
            job.is_limit_default = is_default
            placed = job.placed() if job.ready else []
            cluster.events.freed += map(Freed.of, placed)
            cluster.events.placed += placed
            job.declared_limit, job.max_limit, job.is_limit_enforced, job.has_ended = limits
            cluster.timed |= limit < FOREVER
        place = (top.get(job.workload_uid) or top.get(job.name, 0)) if top else 0
        steering = (marks.get(keys.ON_HOLD) in TRUE, place)
        if steering != (job.on_hold, job.top):
            job.on_hold, job.top = steering
            job.version += 1
            cluster.changes.jobs[job] = None
        # Pods that outlive their group stay their user's.
        user = marks.get(keys.USER) or job.namespace
        if source and user != job.user:
            job.user = user
            cluster.changes.jobs[job] = None
            self._recount_tallies(job, now)

    def _recount_tallies(self, job: Job, now: float) -> None:
        if self._cluster.tallies and job.ready:
            with self.pods.recounting(job.placed(), now):
                self._cluster.events.anything = True

    def _duration(self, job: Job, key: str, text: str | None) -> float | None:
        try:
            return parse_duration(text) if text else None
        except InputError as error:
            assert job.group is not None
            self._cluster.changes.faults.append((job.group.ref, f"{key}: {error}; it is not used"))
            return None


def _eviction_terms(job: Job) -> object:
    """The parts of a running job's PodGroup whose change could let a waiting job start."""
    settings = (keys.PREEMPTABLE, keys.JDB_MIN_AVAILABLE, keys.JDB_MAX_UNAVAILABLE)
    spec, marks = job.spec, [*map(job.group.metadata.setting, settings)] if job.group else "gone"
    gang = (spec.min_member, spec.min_task_member, spec.sub_group_policy)
    return job.queue, gang, job.min_resources, marks


def _check_sizes(spec: PodGroupSpec) -> None:
    sizes = [("minMember", spec.min_member)]
    for size in spec.min_task_member.values():
        sizes.append(("minTaskMember", size))
    for policy in spec.sub_group_policy:
        sizes += ("subGroupSize", policy.sub_group_size), ("minSubGroups", policy.min_sub_groups)
    for field, size in sizes:
        if size < 0:
            raise InputError(f"{field}: {size} is negative")


@lru_cache(maxsize=1024)
def _requested(quota: tuple[tuple[str, Quantity], ...]) -> Resources:
    """The node resources in `minResources`, whose keys are those of a ResourceQuota."""
    with at("minResources"):
        parsed = parse_resources(dict(quota))
    amounts = {name.removeprefix("requests."): value for name, value in parsed.items()}
    return {name: value for name, value in amounts.items() if value and _is_on_nodes(name)}


def _is_on_nodes(resource: str) -> bool:
    domain, slash, _ = resource.partition("/")
    if not slash:
        return resource in (CPU, MEMORY, "ephemeral-storage") or resource.startswith("hugepages-")
    for_quotas = domain == "count" or domain.startswith("limits.") or domain.endswith(".k8s.io")
    return not for_quotas and resource not in NOT_ON_NODES


def _owner_key(group: PodGroup | None) -> str:
    owner = group.metadata.controller if group else None
    if group and owner and (owner.api_version, owner.kind) == batch.Job.resource[:2]:
        return key_of(group.metadata.namespace, owner.name)
    return ""


def _creates_alike(old: batch.Job, new: batch.Job) -> bool:
    """Whether the Job controller would create the same pods for both."""
    before, after = old.status.state, new.status.state
    return (
        creates_pods(old) == creates_pods(new)
        and (before.blocked and before.message) == (after.blocked and after.message)
        and (old.spec is new.spec or old.spec == new.spec)
    )


def _shows_pods(group: PodGroup) -> bool:
    """Whether its status tells that it has had pods."""
    status = group.status
    for each in status.conditions:
        if each.type == "Scheduled" or each.reason == PODS_GONE:
            return True
    return status.phase in ("Running", "Unknown", "Completed")


def _same_node(old: Node, new: Node) -> bool:
    return (
        old.metadata.labels == new.metadata.labels
        and old.spec == new.spec
        and old.status.allocatable == new.status.allocatable
        and old.status.capacity == new.status.capacity
        and old.status.conditions == new.status.conditions
    )


def _same_queue(old: scheduling.Queue, new: scheduling.Queue) -> bool:
    return (
        old.spec == new.spec
        and old.metadata.annotations == new.metadata.annotations
        and (old.status.state or "Open") == (new.status.state or "Open")
    )


def _only_status_differs(cluster: Cluster, new: Reservation) -> bool:
    old = cluster.stored(Reservation).get(new.key)
    return old is not None and (old.metadata.uid, old.spec) == (new.metadata.uid, new.spec)


def _same_group(old: PodGroup, new: PodGroup) -> bool:
    return (
        old.metadata.uid in (new.metadata.uid, "")
        and old.spec == new.spec
        and old.metadata.annotations == new.metadata.annotations
        and old.metadata.labels == new.metadata.labels
        and old.metadata.owner_references == new.metadata.owner_references
    )
