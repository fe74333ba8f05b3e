"""The promises, checked on what the API server really holds and not on what a decider believes."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from lahar.api import keys
from lahar.api.batch import Job
from lahar.api.core import Node
from lahar.api.pod import Pod
from lahar.api.quantity import parse_resources
from lahar.api.requests import pod_requests
from lahar.api.scheduling import DEFAULT_QUEUE, PodGroup, Queue
from lahar.cluster.cards import VGPU_IDS, VGPU_NUMBER, cards_of
from tests.scheduler.properties.worlds import CARD_MEMORY, CARDS

GANG_COMPLETION_TIME = 120
_TIME_TO_RECORD = 10
"""The longest lag of a watch, and the pause before a status is written."""
_NO_GROUP = PodGroup()
_SLACK = 45
"""For the watch to show a torn gang, and for the evictions to arrive."""


class BrokenPromiseError(AssertionError):
    pass


def require(condition, message):
    if not condition:
        raise BrokenPromiseError(message)


class Sight(NamedTuple):
    """What the scheduler had been shown when it decided on a bind."""

    node: Node
    group: PodGroup
    queue: Queue
    residents: frozenset[str]
    """The uids of the pods on that node."""


class Audit:
    def __init__(self, store, clock):
        self._store, self._clock = store, clock
        self._versions = defaultdict(list)
        self._sights = {}
        self._bound = {}
        """The group of each pod that we bound, by the pod's uid."""
        self._torn = {}
        """Since when each group has been partly bound."""
        self._excused_until = -math.inf
        self._lost = {}
        self._attempts = {}
        self._succeeded = {}
        for kind in (Node, Queue):
            store.watch(kind, lambda e: self._versions[type(e.obj), e.obj.key].append(e.obj))
        store.watch(Pod, self._pod_changed)

    def decided(self, bind, known):
        """A bind that is sent again still rests on what was known the first time."""
        if bind not in self._sights:
            pods = known[Pod]
            # A lone pod is bound without waiting for the group that will be made for it.
            group = known[PodGroup].get(_group_key(pods[bind.target.key]), _NO_GROUP)
            residents = {p.metadata.uid for p in pods.values() if p.spec.node_name == bind.node}
            # A bind that waited for its volume may outlast the queue that it was placed under.
            name = group.spec.queue or DEFAULT_QUEUE
            queue = known[Queue].get(name) or self._versions[Queue, name][-1]
            self._sights[bind] = Sight(known[Node][bind.node], group, queue, frozenset(residents))

    def bound(self, bind):
        sight, pod = self._sights[bind], self._store.find(bind.target).obj
        self._bound[pod.metadata.uid] = sight.group
        live = [each for each in self._pods() if each.spec.node_name and not each.finished]
        near = [
            each
            for each in live
            if each.spec.node_name == bind.node
            and (each.metadata.uid in self._bound or each.metadata.uid in sight.residents)
        ]
        sizes = [parse_resources(node.status.allocatable) for node in self._since(sight.node)]
        _check_room(f"node {bind.node}", pod, near, sizes, unlisted=0)
        _check_cards(pod, near, sight.node)
        _check_virtual_cards(pod, near, sight.node)
        ports = Counter(port for each in near for port in _host_ports(each))
        require(all(n == 1 for n in ports.values()), f"a port of {bind.node} is given out twice")

        queue = sight.queue.key
        charged = [each for each in live if self._queue_of(each) == queue]
        limits = [parse_resources(each.spec.capability) for each in self._since(sight.queue)]
        _check_room(f"queue {queue}", pod, charged, limits, unlisted=math.inf)
        ready, lately = len(self._ready(sight.group)), self._clock.now - _TIME_TO_RECORD
        lost = sum(group == sight.group.ref and at >= lately for group, at in self._lost.values())
        if ready + lost >= sight.group.spec.min_member:
            # It was bound whole. A member that failed or went just then is the controller's matter.
            self._torn.pop(sight.group.ref, None)
        elif ready == 1 or sight.group.ref in self._torn:
            self._torn[sight.group.ref] = self._clock.now
        self.check_gangs()

    def excuse(self, until):
        """The time for a torn gang starts anew: the scheduler is down, or cannot evict."""
        self._excused_until = max(self._excused_until, until)

    def lose_recent_successes(self):
        """The controllers crashed. With no finalizer on pods, a success that they had not yet
        seen and recorded is lost if its pod goes meanwhile; the manual states this limit."""
        since = self._clock.now - _TIME_TO_RECORD
        self._succeeded = {each: at for each, at in self._succeeded.items() if at < since}

    def check_gangs(self):
        for ref, since in list(self._torn.items()):
            entry = self._store.table(PodGroup).get(ref.key)
            ready = self._ready(entry.obj) if entry and entry.obj.ref == ref else []
            if all(pod.finished for pod in ready) or len(ready) >= entry.obj.spec.min_member:
                del self._torn[ref]
                continue
            due = max(since, self._excused_until) + GANG_COMPLETION_TIME + _SLACK
            require(
                self._clock.now <= due,
                f"the gang {ref.key} has had {len(ready)} of its {entry.obj.spec.min_member} pods "
                f"bound since {since - self._clock.start:g}s",
            )

    def _pod_changed(self, entry):
        pod, job = entry.obj, self._store.controller_of(entry.obj)
        if pod.metadata.uid in self._bound and (
            entry.gone or pod.terminating or pod.status.phase == "Failed"
        ):
            group = self._bound[pod.metadata.uid].ref
            self._lost.setdefault(pod.metadata.uid, (group, self._clock.now))
        if job is None or type(job.obj) is not Job:
            return
        if pod.metadata.uid not in self._attempts:
            attempt = (job.obj.metadata.uid, job.obj.status.retry_count, pod.key)
            self._attempts[pod.metadata.uid] = attempt
            require(attempt not in self._succeeded, f"{pod.key} is created again after its success")
            count = len(self._store.dependents(job.obj, Pod))
            replicas = sum(task.replicas for task in job.obj.spec.tasks)
            require(count <= replicas, f"{job.obj.key} has {count} pods for {replicas} replicas")
        elif pod.status.phase == "Succeeded" and not pod.terminating:
            self._succeeded.setdefault(self._attempts[pod.metadata.uid], self._clock.now)

    def _since(self, seen):
        """The scheduler may rely on the version that it saw, or on any that followed."""
        versions = self._versions[type(seen), seen.key]
        return versions[versions.index(seen) :]

    def _pods(self):
        return [entry.obj for entry in self._store.table(Pod).values()]

    def _ready(self, group):
        return [
            pod
            for pod in self._pods()
            if pod.spec.node_name
            and _group_key(pod) == group.key
            and not (pod.terminating or pod.status.phase == "Failed")
        ]

    def _queue_of(self, pod):
        """A pod that has outlived its group is in no queue."""
        group = self._bound.get(pod.metadata.uid)
        entry = group and self._store.table(PodGroup).get(group.key)
        return group.spec.queue if entry and entry.obj.ref == group.ref else None


def _group_key(pod):
    return f"{pod.metadata.namespace}/{pod.metadata.annotations.get(keys.GROUP_NAME)}"


def _needs(pod):
    return pod_requests(pod.spec, pod.status) | {"pods": 1}


def _host_ports(pod):
    return [port.host_port for each in pod.spec.containers for port in each.ports if port.host_port]


def _check_room(place, pod, users, limits, *, unlisted):
    needs = [_needs(each) for each in users]
    for resource in _needs(pod):
        used = sum(each.get(resource, 0) for each in needs)
        limit = max(each.get(resource, unlisted) for each in limits)
        require(used <= limit, f"{pod.key} overbooks {resource} of {place}: {used} of {limit}")


def _check_cards(pod, near, node):
    if _needs(pod).keys().isdisjoint((CARDS, CARD_MEMORY)):
        return
    size = parse_resources(node.status.allocatable)
    memory, used = size[CARD_MEMORY] // size[CARDS], Counter()
    require(keys.GPU_INDEX in pod.metadata.annotations, f"{pod.key} is bound without a card")
    for each in near:
        for card in filter(None, each.metadata.annotations.get(keys.GPU_INDEX, "").split(",")):
            used[card] += _needs(each).get(CARD_MEMORY, memory)
            require(used[card] <= memory, f"{pod.key} overbooks card {card} of {node.key}")


def _check_virtual_cards(pod, near, node):
    if VGPU_NUMBER not in _needs(pod):
        return
    require(VGPU_IDS in pod.metadata.annotations, f"{pod.key} is bound without a card")
    marks = ":".join(each.metadata.annotations.get(VGPU_IDS, "") for each in near)
    shares = [share.split(",") for share in marks.replace(";", ":").split(":") if share]
    for card in cards_of(node):
        own = [(int(memory), int(cores)) for uuid, _, memory, cores in shares if uuid == card.uuid]
        memory, cores = (sum(share[part] for share in own) for part in (0, 1))
        fits = len(own) <= card.slots and memory <= card.memory and cores <= 100
        require(fits, f"{pod.key} overbooks card {card.uuid} of {node.key}")
