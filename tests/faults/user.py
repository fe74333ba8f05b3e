"""How users and operators reach the cluster: through admission, which may refuse them."""

from collections import Counter

from lahar.admission.review import admit
from lahar.api.errors import InputError
from lahar.api.kinds import find_kind
from lahar.api.scheduling import Queue
from lahar.sim.apiserver.patches import merged
from tests.builders import manifest


class User:
    def __init__(self, simulation, rng, features, tell):
        self.rng, self.features, self.tell = rng, features, tell
        self.store, self.clock, self._server = simulation.store, simulation.clock, simulation.server
        self.counts = Counter()
        self.busy_until = 0

    def all(self, kinds, wanted=lambda obj: True):
        tables = map(self.store.table, kinds if isinstance(kinds, tuple) else [kinds])
        return [entry for table in tables for entry in table.values() if wanted(entry.obj)]

    def pick(self, kinds, wanted=lambda obj: True):
        entries = self.all(kinds, wanted)
        entry = self.rng.choice(entries) if entries else None
        self.tell(f"  of {entry.obj.key if entry else 'nothing'}")
        return entry

    def later(self, action, delays=(0, 0, 2, 20, 45)):
        when = self.clock.now + self.rng.choice(delays)
        self.busy_until = max(self.busy_until, when)
        self.clock.at(when, action)

    def submit(self, *manifests):
        """Returns the entry of the last, or None if it is refused, as by a closed queue."""
        entry = None
        for each in manifests:
            kind = find_kind(each["apiVersion"], each["kind"])
            if kind.resource.namespaced:
                each = each | {"metadata": {"namespace": "default"} | each["metadata"]}
            try:
                entry = self._server.apply(kind, each, self.store.next_rank())
                self.counts["submissions"] += 1
            except InputError as error:
                entry = self._refused("submissions", error)
        return entry

    def edit(self, entry, patch):
        if entry.gone:
            return
        self.tell(f"  {entry.obj.key}: {patch}")
        queues = {key: each.obj for key, each in self.store.table(Queue).items()}
        try:
            new = admit(type(entry.obj), merged(entry.manifest, patch), entry.manifest, queues)
        except InputError as error:
            self._refused("edits", error)
        else:
            self.store.update(entry, new)
            self.counts["edits"] += 1

    def command(self, entry, action):
        """As `lahar job suspend` and its like send it."""
        obj = entry.obj
        target = {"apiVersion": obj.resource.api_version, "kind": obj.resource.kind}
        target |= {"name": obj.metadata.name, "uid": obj.metadata.uid}
        name = f"{action.lower()}-{self.rng.getrandbits(24)}"
        self.tell(f"  {obj.key}: {action}")
        self.submit(
            manifest("bus.volcano.sh/v1alpha1", "Command", name, action=action, target=target)
        )

    def recreate(self, entry, **changes):
        """The same name and spec, with a new uid."""
        old, kind = entry.manifest, type(entry.obj)
        if entry.obj.key in self.store.table(kind):
            return
        kept = ("name", "namespace", "labels", "annotations")
        meta = {field: value for field, value in old["metadata"].items() if field in kept}
        self.submit(merged(old | {"metadata": meta}, {"status": None} | changes))

    def _refused(self, what, error):
        self.tell(f"  refused: {error}")
        self.counts[f"refused {what}"] += 1
