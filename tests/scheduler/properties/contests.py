"""One gang arrives at a random cluster that is full of older work."""

from random import Random
from typing import NamedTuple

from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup
from lahar.scheduler.checker import Record
from lahar.scheduler.framework.config import parse_config
from tests.builders import cluster, config, gang, plugin, pod, pod_group
from tests.scheduler.properties.brute_force import gangs_broken, keeps_gangs, record_of
from tests.scheduler.properties.watching import objects_in
from tests.scheduler.properties.worlds import SHARING, random_needs, random_nodes

CLAIMANT = "default/claimant"
_GATE = [{"name": "example.com/later"}]


class Contest(NamedTuple):
    before: Record
    """The cluster with the claimant waiting."""
    victims: list
    started: bool


def contest(rng, objects, actions, tiers, *, rules, most=3, rigid=True, queue="default"):
    """Fill the cluster, drop the pods that found no room, and send the claimant in."""
    sim = cluster(objects, config=config("allocate", *tiers), write_status=False).run_for(1)
    for each in sim.all(Pod):
        if not each.spec.node_name:
            sim.delete(Pod, each.key)
    configuration = config(actions, *tiers)
    sim.run_for(1).scheduler.configure(parse_config(configuration))
    kinds = [random_needs(rng, rules) for _ in range(rng.choice([1, 2, 3]))]
    size = rng.randint(1, most)
    names = [f"claimant-{index}" for index in range(size)]
    sim.start(
        pod_group("claimant", size if rigid else rng.randint(1, size), priority=9, queue=queue),
        [pod(n, group="claimant", schedulingGates=_GATE, **rng.choice(kinds)) for n in names],
    )
    for name in names:
        sim.patch(Pod, name, {"spec": {"schedulingGates": None}})
    before = record_of(configuration, objects_in(sim))
    sim.run_for(60)
    victims = [before.pods[f"default/{name}"] for name in sim.evicted()]
    minimum = before.all(PodGroup)[CLAIMANT].spec.min_member
    return Contest(before, victims, sim.running("claimant") >= minimum)


def older_work(rng, count, rules, queues=("default",), most=3):
    made = []
    for index in range(count):
        pods = rng.randint(1, most)
        protected = {"volcano.sh/preemptable": "false"} if rng.random() < 0.08 else {}
        made += gang(
            f"old{index}",
            pods,
            minimum=rng.randint(1, pods),
            priority=rng.randint(1, 3),
            queue=rng.choice(queues),
            annotations=protected,
            **random_needs(rng, rules),
        )
    return made


def preemption(seed, *, nodes, jobs):
    """A contest that priority decides, and which sets of victims its configuration allows.

    `nodes` and `jobs` are the fewest and the most of each.
    """
    rng = Random(seed)
    action, guarded = rng.choice([("preempt", False), ("preempt", True), ("gangpreempt", True)])
    first = ["priority", plugin("gang", enablePreemptable=guarded), "conformance"]
    second = ["predicates", SHARING, "proportion", rng.choice(["nodeorder", "binpack"])]
    rules = rng.choice([0, 0.3, 0.5])
    objects = random_nodes(rng, rng.randint(*nodes)), older_work(rng, rng.randint(*jobs), rules)
    result = contest(rng, objects, f"allocate, {action}", (first, second), rules=rules)

    def allowed(victims):
        if action == "gangpreempt":
            return keeps_gangs(result.before, victims)
        return not guarded or not gangs_broken(result.before, victims)

    return result, allowed
