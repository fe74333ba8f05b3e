"""The checker's own record: the objects that the scheduler observed, and its writes in flight."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from typing import TypeVar, cast

from lahar.api import keys
from lahar.api.core import SYSTEM_PRIORITIES, ConfigMap, Node, PriorityClass
from lahar.api.devices import AllocatedDevice
from lahar.api.errors import InputError
from lahar.api.meta import Object, key_of
from lahar.api.node_usage import Sample
from lahar.api.pod import Pod
from lahar.api.quantity import PODS, Resources, parse_resources
from lahar.api.requests import pod_requests
from lahar.api.reservation import Reservation, Terms, terms_of
from lahar.api.scheduling import ROOT_QUEUE, PodGroup, Queue
from lahar.api.selectors import matches
from lahar.api.taints import HARD_EFFECTS, closes_node
from lahar.api.tracking import has_succeeded, is_effectively_deleted
from lahar.scheduler.checker.device_config import DeviceConfig
from lahar.scheduler.framework.config import Config

AnyObject = TypeVar("AnyObject", bound=Object)


@dataclass(slots=True, eq=False)
class Entry:
    """One pod."""

    pod: Pod
    group: str = ""
    """The key of its PodGroup, if it is ours to schedule."""
    footprint: Resources = field(default_factory=dict)
    planned: str = ""
    """The node that the scheduler chose."""
    bind_annotations: Mapping[str, str] = field(default_factory=dict)
    binding: bool = False
    """A Bind was sent and not refused."""
    evicted: bool = False
    in_doubt: bool = False
    """A write had no clear answer, so a later refusal proves nothing."""

    @property
    def node(self) -> str:
        return "" if self.pod.finished else self.pod.spec.node_name or self.planned

    @property
    def leaving(self) -> bool:
        return self.evicted or self.pod.terminating

    @property
    def ready(self) -> bool:
        """It counts towards its gang."""
        return has_succeeded(self.pod) or bool(self.node and not self.leaving)

    @property
    def waiting(self) -> bool:
        return not (self.node or self.pod.finished or self.pod.terminating)

    @property
    def annotations(self) -> Mapping[str, str]:
        own = self.pod.metadata.annotations
        return own if self.pod.spec.node_name else {**own, **self.bind_annotations}


class Record:
    def __init__(
        self,
        config: Config,
        scheduler_names: Collection[str],
        default_queue: str,
        node_selector: Collection[tuple[str, str]],
    ) -> None:
        self.config = config
        self.pods: dict[str, Entry] = {}
        self.members: dict[str, dict[Entry, None]] = {}
        """By the key of their PodGroup."""
        self.sizes: dict[str, Resources] = {}
        """What is allocatable on each node that the scheduler may use."""
        self.nominated: list[Entry] = []
        """The pods, present or to come, for which room is kept on the node in `planned`."""
        self.now = 0.0
        self.reserved: dict[str, Collection[str]] | None = None
        """The nodes that the scheduler has chosen for each reservation, which its status may not
        show yet."""
        self.allocating: dict[tuple[str, str], Sequence[AllocatedDevice]] = {}
        """By a claim's key and version, the allocation that was last sent for it."""
        self._last_queue: dict[str, str] = {}
        """For pods whose PodGroup is gone, by its key, the queue that they count against."""
        self._scheduler_names = scheduler_names
        self._default_queue = default_queue
        self._node_selector = node_selector
        self._objects: dict[type[Object], dict[str, Object]] = defaultdict(dict)
        self.device_config = DeviceConfig.of(config, {})
        self.samples: dict[str, Sample] = {}
        self.time_zone: tzinfo | None = UTC

    def configure(self, config: Config) -> None:
        self.config, self.device_config = config, DeviceConfig.of(config, self.all(ConfigMap))
        for node in list(self.nodes()):
            self.observe(node)

    def all(self, kind: type[AnyObject]) -> dict[str, AnyObject]:
        return cast("dict[str, AnyObject]", self._objects[kind])

    def observe(self, obj: Object) -> None:
        if isinstance(obj, Pod):
            self._observe_pod(obj)
            return
        self._objects[type(obj)][obj.key] = obj
        if isinstance(obj, Node):
            self.sizes.pop(obj.key, None)
            labels, pairs = obj.metadata.labels, self._node_selector
            if not pairs or any(labels.get(key) == value for key, value in pairs):
                with suppress(InputError):
                    parse_resources(obj.status.capacity | obj.status.allocatable)
                    size = obj.status.allocatable or obj.status.capacity
                    listed = parse_resources(size)
                    self.sizes[obj.key] = listed | self.device_config.unlisted(obj, listed)
        elif isinstance(obj, ConfigMap):
            self.configure(self.config)

    def forget(self, obj: Object) -> None:
        if isinstance(obj, Pod):
            if entry := self.find(obj.key, obj.metadata.uid):
                self._assign(entry, "")
                del self.pods[obj.key]
            return
        known = self._objects[type(obj)].get(obj.key)
        if known and (known.metadata.uid == obj.metadata.uid or not isinstance(obj, PodGroup)):
            del self._objects[type(obj)][obj.key]
            if isinstance(known, PodGroup) and obj.key in self.members:
                self._last_queue[obj.key] = known.spec.queue or self._default_queue
            if isinstance(obj, Node):
                self.sizes.pop(obj.key, None)
            elif isinstance(obj, ConfigMap):
                self.configure(self.config)

    def find(self, key: str, uid: str) -> Entry | None:
        entry = self.pods.get(key)
        return entry if entry and entry.pod.metadata.uid == uid else None

    def schedules(self, pod: Pod) -> bool:
        return pod.spec.scheduler_name in self._scheduler_names

    def residents(self) -> list[Entry]:
        """The pods that take room on a node, or are about to."""
        return [entry for entry in self.pods.values() if entry.node]

    def nodes(self) -> Iterator[Node]:
        return (self.all(Node)[name] for name in self.sizes)

    def switched_on(self, plugin: str, switch: str = "") -> bool:
        listed = self.config.plugin(plugin)
        return listed is not None and listed.on(switch)

    def flag(self, plugin: str, argument: str, default: bool) -> bool:
        listed = self.config.plugin(plugin)
        value = listed.arguments.get(argument) if listed else None
        return default if value is None else str(value).lower() == "true"

    def queues_of(self, group_key: str) -> list[str]:
        """A group's queue and that queue's ancestors; none if no queue is known."""
        group, queues = self.all(PodGroup).get(group_key), self.all(Queue)
        own = group.spec.queue or self._default_queue if group else self._last_queue.get(group_key)
        if not own:
            return []
        path = [own]
        nested = self.switched_on("capacity", "Hierarchy")
        while path[-1] != ROOT_QUEUE:
            queue = queues.get(path[-1])
            parent = (nested and queue and queue.spec.parent) or ROOT_QUEUE
            if parent in path or (parent not in queues and parent != ROOT_QUEUE):
                return [path[0], ROOT_QUEUE]
            path.append(parent)
        return path

    def lineage(self, name: str) -> list[Queue]:
        """A queue and its ancestors by `spec.parent`, whether or not `capacity` nests queues."""
        queues, ancestry = self.all(Queue), dict[str, Queue]()
        while name in queues and name not in ancestry:
            ancestry[name] = queues[name]
            name = queues[name].spec.parent or ROOT_QUEUE
        if ancestry and ROOT_QUEUE in queues:
            ancestry.setdefault(ROOT_QUEUE, queues[ROOT_QUEUE])
        return list(ancestry.values())

    def reservations(self) -> Iterator[tuple[str, Terms, Collection[str]]]:
        """The name, terms and nodes of each valid one."""
        for name, each in self.all(Reservation).items():
            with suppress(InputError):
                chosen = each.status.nodes if self.reserved is None else self.reserved.get(name, ())
                yield name, terms_of(each), chosen

    def reserving(self, node: str) -> Terms | None:
        """The terms of the reservation that the node is in now."""
        held = (terms for _, terms, nodes in self.reservations() if node in nodes)
        return next((terms for terms in held if terms.start <= self.now < terms.end), None)

    def is_for(self, terms: Terms, entry: Entry) -> bool:
        own = self.queues_of(entry.group)[:1]
        lineage = {queue.key for name in own for queue in self.lineage(name)}
        return not terms.queues.isdisjoint(lineage)

    def in_own_reservation(self, entry: Entry, node: str) -> bool:
        terms = self.reserving(node) if self._objects[Reservation] else None
        return terms is not None and self.is_for(terms, entry)

    def is_open(self, node: Node) -> bool:
        """Whether the node is in service, and not reserved. Other taints do not matter, as pods
        may tolerate them."""
        hard = (taint for taint in node.spec.taints if taint.effect in HARD_EFFECTS)
        closed = node.spec.unschedulable or any(map(closes_node, hard))
        return not (closed or self.reserving(node.key))

    def priority_of(self, group: PodGroup) -> int:
        classes, name = self.all(PriorityClass), group.spec.priority_class_name
        if name in classes:
            return classes[name].value
        defaults = [each.value for each in classes.values() if each.global_default]
        return SYSTEM_PRIORITIES.get(name, min(defaults, default=0))

    def _observe_pod(self, pod: Pod) -> None:
        entry = self.pods.get(pod.key)
        gone = is_effectively_deleted(pod)
        if entry and (gone or entry.pod.metadata.uid != pod.metadata.uid):
            self.forget(entry.pod)
            entry = None
        if gone:
            return
        if entry is None:
            entry = self.pods[pod.key] = Entry(pod)
        entry.pod, entry.footprint = pod, footprint(pod)
        name = pod.metadata.annotations.get(keys.GROUP_NAME)
        ours = name and pod.spec.scheduler_name in self._scheduler_names
        self._assign(entry, key_of(pod.metadata.namespace, name) if name and ours else "")

    def _assign(self, entry: Entry, group: str) -> None:
        if group and entry.group == group:
            return
        if entry.group:
            del self.members[entry.group][entry]
            if not self.members[entry.group]:
                del self.members[entry.group]
                self._last_queue.pop(entry.group, None)
        entry.group = group
        if group:
            annotations = entry.pod.metadata.annotations
            if group not in self.members:
                self._last_queue[group] = annotations.get(keys.QUEUE_NAME) or annotations.get(
                    keys.POD_QUEUE, ""
                )
            self.members.setdefault(group, {})[entry] = None


def footprint(pod: Pod) -> Resources:
    try:
        request = pod_requests(pod.spec, pod.status)
    except InputError:
        request = {}
    request.pop("volcano.sh/vgpu-memory-percentage", None)
    return request | {PODS: 1}


def with_granted(amounts: Resources, pod: Pod, shares: Iterable[tuple[int, int]]) -> Resources:
    """`amounts` as a queue is charged, for a pod with these shares (memory, cores) of cards."""
    if not any("/vgpu-" in name for name in pod_requests(pod.spec)):
        return amounts
    shares = list(shares)
    sums = {"memory": sum(each[0] for each in shares), "cores": sum(each[1] for each in shares)}
    return amounts | {f"volcano.sh/vgpu-{name}": n for name, n in sums.items() if n}


def total(entries: Iterable[Entry]) -> Counter[str]:
    amounts: Counter[str] = Counter()
    for entry in entries:
        for resource, value in entry.footprint.items():
            amounts[resource] += value
    return amounts


def gang_lack(group: PodGroup, ready: Collection[Entry]) -> str | None:
    """What keeps these pods from being the group's whole gang."""
    spec = group.spec
    if len(ready) < spec.min_member:
        return f"{len(ready)} of its minMember of {spec.min_member}"
    if spec.min_member >= sum(spec.min_task_member.values()):
        roles = Counter(entry.pod.metadata.setting(keys.TASK_SPEC) for entry in ready)
        for role, minimum in spec.min_task_member.items():
            if roles[role] < minimum:
                return f"{roles[role]} of the {minimum} that task {role} needs"
    sizes: Counter[tuple[str, ...]] = Counter()
    for entry in ready if spec.sub_group_policy else ():
        labels = entry.pod.metadata.labels
        for policy in spec.sub_group_policy:
            selector = policy.label_selector.compile() if policy.label_selector else ()
            named = policy.match_label_keys
            if named and matches(selector, labels) and labels.keys() >= set(named):
                sizes[policy.name, *(labels[key] for key in named)] += 1
                break
    for policy in spec.sub_group_policy:
        full = sum(key[0] == policy.name and n >= policy.sub_group_size for key, n in sizes.items())
        if full < policy.min_sub_groups:
            return f"{full} of the {policy.min_sub_groups} subgroups that {policy.name} needs"
    return None
