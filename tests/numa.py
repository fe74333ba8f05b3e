"""Builders for NUMA nodes, and a model of their kubelet and agent that follows single CPUs."""

from functools import partial
from itertools import combinations

from lahar.api.numa import POLICY_ANNOTATION, Numatopology
from lahar.api.pod import Pod
from tests.builders import config, manifest, node, plugin, pod

SINGLE = "single-numa-node"


def numa_config(actions="enqueue, allocate, backfill", **arguments):
    first = ["priority", plugin("gang", enablePreemptable=False, enableReclaimable=False)]
    return config(actions, first, "predicates proportion numa-aware", **arguments)


def topology(name, *cells, policy=SINGLE, free=None, reserved=0, listed=None, **meta):
    """`cells` are their sizes. `listed` has a list of CPUs by pod name."""
    homes = [cell for cell, size in enumerate(cells) for _ in range(size)]
    free = f"0-{len(homes) - 1}" if free is None else free
    spec = {
        "policies": {"CPUManagerPolicy": "static", "TopologyManagerPolicy": policy},
        "resReserved": {"cpu": str(reserved)},
        "numares": {"cpu": {"allocatable": free, "capacity": len(homes)}},
        "cpuDetail": {
            str(cpu): {"numa": cell, "socket": cell, "core": cpu} for cpu, cell in enumerate(homes)
        },
    }
    if listed:
        spec["podAllocations"] = [
            allocation(cpus, namespace="default", name=owner) for owner, cpus in listed.items()
        ]
    return manifest("nodeinfo.volcano.sh/v1alpha1", "Numatopology", name, spec=spec, **meta)


def allocation(cpus, **owner):
    return owner | {"containerAllocations": [{"name": "main", "allocations": {"cpu": cpus}}]}


def numa_node(name, *cells, **options):
    return [node(name, cpu=sum(cells)), topology(name, *cells, **options)]


def cpus(count, **options):
    """The keywords for a Guaranteed pod."""
    return {"cpu": count, "memory": "1Gi"} | options


def pinned(name, *counts, policy=None, **options):
    """A Guaranteed pod with one container for each count."""
    annotations = {POLICY_ANNOTATION: policy} if policy else {}
    containers = [container(f"c{index}", count) for index, count in enumerate(counts)]
    return pod(name, annotations=annotations, containers=containers, **options)


def container(name, count):
    limits = {"cpu": str(count), "memory": "1Gi"}
    return {"name": name, "image": "work", "resources": {"limits": limits}}


class Agent:
    """Admits the pods of one node as its kubelet would, and reports `lag` seconds later."""

    def __init__(self, sim, name, cells, *, policy=SINGLE, lag=1, lists="uid"):
        self.refused = []
        self.owned = {}
        self._sim, self._name, self._policy, self._lag, self._lists = sim, name, policy, lag, lists
        numbers = iter(range(sum(cells)))
        self._cells = [{next(numbers) for _ in range(size)} for size in cells]
        sim.simulation.store.watch(Pod, self._pod_changed)

    def _pod_changed(self, entry):
        meta, spec = entry.obj.metadata, entry.obj.spec
        key = (meta.name, meta.uid)
        if spec.node_name != self._name:
            return
        if entry.gone or entry.obj.finished:
            self.owned.pop(key, None)
        elif key not in self.owned:
            self.owned[key] = set()
            for each in spec.containers:
                if "memory" in each.resources.limits:
                    self._admit(key, int(each.resources.limits["cpu"]))
        clock = self._sim.simulation.clock
        clock.at(clock.now + self._lag, partial(self._publish, self._spec()))

    def _admit(self, key, wanted):
        free = [cell.difference(*self.owned.values()) for cell in self._cells]
        numbers = range(len(free))
        sets = [each for n in numbers for each in combinations(numbers, n + 1)]
        sets.sort(key=lambda each: (len(each), each[::-1]))
        fewest = next((s for s in sets if sum(len(self._cells[c]) for c in s) >= wanted), ())
        chosen = next((s for s in sets if sum(len(free[c]) for c in s) >= wanted), None)
        if chosen is None or len(chosen) > (1 if self._policy == SINGLE else len(fewest)):
            self.refused.append(key[0])
            return
        order = sorted(chosen, key=lambda c: (free[c] != self._cells[c], len(free[c])))
        self.owned[key].update([cpu for c in order for cpu in sorted(free[c])][:wanted])

    def _spec(self):
        free = set().union(*self._cells).difference(*self.owned.values())
        listed = [
            allocation(_list(owned), uid=uid)
            if self._lists == "uid"
            else allocation(_list(owned), namespace="default", name=name)
            for (name, uid), owned in self.owned.items()
            if owned and self._lists
        ]
        return {"numares": {"cpu": {"allocatable": _list(free)}}, "podAllocations": listed}

    def _publish(self, spec):
        self._sim.patch(Numatopology, self._name, {"spec": spec})


def _list(numbers):
    return ",".join(map(str, sorted(numbers)))
