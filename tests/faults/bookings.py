"""No node, card, port or quota is given out twice.

Each bind is judged when it reaches the API server, by the pods that are really there. What the
scheduler itself has bound counts whether or not it has heard back; what others changed counts
only once the scheduler could have seen it.
"""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from lahar.api import keys
from lahar.api.core import Node
from lahar.api.pod import Pod
from lahar.api.quantity import GPU, parse_resources
from lahar.api.requests import pod_requests
from lahar.api.scheduling import DEFAULT_QUEUE, PodGroup, Queue
from tests.faults.clusters import CARD_SIZE, CARDS_A_NODE, VGPU_MEMORY, VGPU_NUMBER
from tests.faults.devices import EXTENDED
from tests.faults.promises import require
from tests.scheduler.properties.worlds import CARD_MEMORY, CARDS

_VGPU_IDS = "volcano.sh/vgpu-ids-new"
_VGPU_USERS = 3
_QUEUE_MARKS = (keys.QUEUE_NAME, keys.POD_QUEUE)


class Sight(NamedTuple):
    """What the scheduler had been shown when it decided on a bind."""

    pods: dict
    groups: dict
    queues: dict
    node: Node
    nested: bool

    @staticmethod
    def of(known, node, config):
        capacity = config.plugin("capacity")
        tables = (dict(known[kind]) for kind in (Pod, PodGroup, Queue))
        return Sight(*tables, known[Node].get(node), bool(capacity and capacity.on("Hierarchy")))

    def queues_of(self, pod):
        """Its queue and that queue's ancestors. With no group, the pod itself names the queue."""
        group, marks = self.groups.get(group_key(pod)), pod.metadata.annotations
        name = next((marks[key] for key in _QUEUE_MARKS if key in marks), None)
        if group:
            name = group.spec.queue or DEFAULT_QUEUE
        path = []
        while name in self.queues and name not in path:
            path.append(name)
            name = self.nested and self.queues[name].spec.parent
        return path


class Bookings:
    def __init__(self, store):
        self._store = store
        self._versions = defaultdict(list)
        self._sights = {}
        """By the uid of each pod that the scheduler has bound."""
        self._least = {}
        """By uid, the least that each pod has asked for, as it may be resized."""
        for kind in (Node, Queue, PodGroup):
            store.watch(kind, lambda e: self._versions[type(e.obj), e.obj.key].append(e.obj))
        store.watch(Pod, self._note_size)

    def check(self, pod, sight, latest):
        """`pod` was bound just now, on `sight`. `latest` is what the scheduler knows by now."""
        self._sights[pod.metadata.uid] = sight
        pods = (entry.obj for entry in self._store.table(Pod).values())
        live = [each for each in pods if _holds_room(each)]
        ours = [each for each in live if each.metadata.uid in self._sights]
        seen = {each.metadata.uid for each in sight.pods.values() if each.spec.node_name}
        near = [
            each
            for each in live
            if each.spec.node_name == pod.spec.node_name
            if each in ours or each.metadata.uid in seen
        ]
        nodes = self._since(sight.node)
        sizes = [parse_resources(node.status.allocatable) for node in nodes]
        self._check_room(f"node {sight.node.key}", pod, near, self._requests, sizes, unlisted=0)
        _check_cards(pod, near, same=all(size.get(GPU) == CARDS_A_NODE for size in sizes))
        ports = Counter(port for each in near for port in _host_ports(each))
        require(max(ports.values(), default=0) <= 1, f"{pod.key} overbooks a host port")

        for name in sight.queues_of(pod):
            charged = [each for each in ours if self._is_charged(each, name, sight, latest)]
            limits = [parse_resources(q.spec.capability) for q in self._since(sight.queues[name])]
            self._check_room(f"queue {name}", pod, charged, self._charge, limits, math.inf)

    def _is_charged(self, pod, queue, *views):
        """Not if it has just entered or left the queue, or outlives a group that moved."""
        key = group_key(pod)
        moved = len({group.spec.queue for group in self._versions[PodGroup, key]}) > 1
        return all(
            queue in view.queues_of(pod) and (key in view.groups or not moved) for view in views
        )

    def _check_room(self, place, pod, users, measure, limits, unlisted):
        amounts = [measure(each) for each in users]
        for resource in measure(pod):
            used = sum(each.get(resource, 0) for each in amounts)
            limit = max(each.get(resource, unlisted) for each in limits)
            require(used <= limit, f"{pod.key} overbooks {resource} of {place}: {used} of {limit}")

    def _note_size(self, entry):
        spec, uid = entry.obj.spec, entry.obj.metadata.uid
        seen, least = self._least.get(uid, (None, {}))
        if spec is not seen:
            wanted = pod_requests(spec) | {"pods": 1}
            wanted.pop(f"{VGPU_MEMORY}-percentage", None)
            wanted.pop(EXTENDED, None)  # no node lists it; its claims are checked instead
            self._least[uid] = spec, {k: min(n, least.get(k, n)) for k, n in wanted.items() if n}

    def _requests(self, pod):
        return self._least[pod.metadata.uid][1]

    def _charge(self, pod):
        granted = sum(memory for _, memory, _ in _virtual_shares(pod))
        return self._requests(pod) | ({VGPU_MEMORY: granted} if granted else {})

    def _since(self, seen):
        """The scheduler may rely on the version that it saw, or on any that followed."""
        versions = self._versions[type(seen), seen.key]
        return versions[versions.index(seen) :]


def group_key(pod):
    """A pod that belongs to nothing is bound without waiting for the group that it will get."""
    meta = pod.metadata
    name = meta.annotations.get(keys.GROUP_NAME, f"podgroup-{(meta.controller or meta).uid}")
    return f"{meta.namespace}/{name}"


def _holds_room(pod):
    """One that is deleted with no grace is gone, though a finalizer may keep its object."""
    forced = pod.terminating and not pod.metadata.deletion_grace_period_seconds
    return pod.spec.node_name and not (pod.finished or forced)


def _host_ports(pod):
    return [port.host_port for each in pod.spec.containers for port in each.ports if port.host_port]


def _virtual_shares(pod):
    marks = pod.metadata.annotations.get(_VGPU_IDS, "")
    rows = (row.split(",") for row in marks.replace(";", ":").split(":") if row)
    return [(uuid, int(memory), int(cores)) for uuid, _, memory, cores in rows]


def _shares(pod):
    """The card, memory and cores of each share that the pod was given."""
    wanted = pod_requests(pod.spec)
    if VGPU_NUMBER in wanted:
        return _virtual_shares(pod)
    named = pod.metadata.annotations.get(keys.GPU_INDEX, "").split(",")
    sharing = CARD_MEMORY in wanted or CARDS in wanted
    return [(card, wanted.get(CARD_MEMORY, CARD_SIZE), 0) for card in named if card and sharing]


def _check_cards(pod, near, *, same):
    """`same` is whether the node's `nvidia.com/gpu` are the cards that it shares."""
    wanted, node = pod_requests(pod.spec), pod.spec.node_name
    sharing = not wanted.keys().isdisjoint((CARDS, CARD_MEMORY, VGPU_NUMBER))
    require(not sharing or _shares(pod), f"{pod.key} is bound without a card")
    shares = [share for each in near for share in _shares(each)]
    for card in {card for card, _, _ in _shares(pod)}:
        own = [share for share in shares if share[0] == card]
        memory, cores = (sum(share[part] for share in own) for part in (1, 2))
        fits = memory <= CARD_SIZE and cores <= 100 and len(own) <= _VGPU_USERS
        require(fits, f"{pod.key} overbooks card {card} of {node}")
    opened = {card for card, _, _ in shares}
    before = {card for each in near if each is not pod for card, _, _ in _shares(each)}
    if same and (opened != before or GPU in wanted):
        used = len(opened)
        used += sum(pod_requests(each.spec).get(GPU, 0) for each in near)
        require(used <= CARDS_A_NODE, f"{pod.key} overbooks the GPUs of {node}, whole and shared")
