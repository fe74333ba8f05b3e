"""A gang that is bound in part is completed or released in time."""

import math

from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup
from tests.faults.bookings import group_key
from tests.faults.promises import require

GANG_COMPLETION_TIME = 120
_SLACK = 45
"""For the watch to show a torn gang, and for the evictions to arrive."""


class Gangs:
    def __init__(self, store, clock):
        self._store, self._clock = store, clock
        self._torn = {}
        """Since when each group has been partly bound."""
        self._restarted = -math.inf
        self._members = {}
        """By group, the uids of the pods that were bound since none of it ran."""

        self._last_bind = {}

    def bound(self, pod, sight, sent_at, *, resent):
        group = sight.groups.get(group_key(pod))
        if group is None:
            return
        ready = self._ready(group)
        # A bind that was slow, or had no answer, belongs to the members that it was sent with.
        overtaken = self._last_bind.get(group.ref, -math.inf) >= sent_at
        self._last_bind[group.ref] = self._clock.now
        if len(ready) == 1 and not (resent or overtaken):
            self._members[group.ref] = set()
        members = self._members.setdefault(group.ref, set())
        # One that failed while this bind was on its way was lost to a whole gang.
        seen = self._ready(group, sight.pods.values())
        members.update(each.metadata.uid for each in (*ready, *seen))
        # The loss of a member tears no gang that was bound whole; its owner answers for that.
        if len(members) >= group.spec.min_member:
            self._torn.pop(group.ref, None)
        elif len(ready) == 1 or group.ref in self._torn:
            self._torn[group.ref] = self._clock.now

    def restart_time(self, at):
        """The scheduler is down until `at`, or its evictions are refused."""
        self._restarted = max(self._restarted, at)

    def check(self):
        for ref, since in list(self._torn.items()):
            entry = self._store.table(PodGroup).get(ref.key)
            ready = self._ready(entry.obj) if entry and entry.obj.ref == ref else []
            if all(pod.finished for pod in ready) or len(ready) >= entry.obj.spec.min_member:
                del self._torn[ref]
                continue
            require(
                self._clock.now <= max(since, self._restarted) + GANG_COMPLETION_TIME + _SLACK,
                f"the gang {ref.key} has had {len(ready)} of its {entry.obj.spec.min_member} pods "
                f"bound since {since - self._clock.start:g}s",
            )

    def _ready(self, group, pods=None):
        pods = pods or (entry.obj for entry in self._store.table(Pod).values())
        return [
            pod
            for pod in pods
            if pod.spec.node_name
            and group_key(pod) == group.key
            and not (pod.terminating or pod.status.phase == "Failed")
        ]
