"""What administrators do: rules on queues, reservations, fair share, and steering single jobs."""

import json
from dataclasses import replace

from lahar.api import keys
from lahar.api.batch import Job
from lahar.api.meta import timestamp
from lahar.api.reservation import Reservation
from lahar.api.scheduling import PodGroup, Queue
from lahar.api.top import top_annotation
from lahar.scheduler.framework.config import PluginConfig
from tests.builders import GPU, amounts, reservation
from tests.faults.clusters import LABELS, LEAVES, MODEL, PARENT, RACK

USERS = ("ann", "bob")


def with_administration(config, rng):
    """The configuration, perhaps with `fairshare` and `consolidate`."""
    first, second = config.tiers
    arguments = {
        "fairshare.halfLifeMinutes": rng.choice([1, 240]),
        "fairshare.by": rng.choice(["user", "user", "namespace"]),
        "fairshare.acrossQueues": rng.random() < 0.5,
    }
    second = [PluginConfig("fairshare", {}, arguments)] * (rng.random() < 0.5) + second
    actions = config.actions + ["consolidate"] * (rng.random() < 0.5)
    return replace(config, actions=actions, tiers=[first, second])


def with_users(manifests, rng):
    for each in manifests:
        if each["kind"] in ("Job", "PodGroup") and "volcano" in each["apiVersion"]:
            each["metadata"].setdefault("annotations", {})[keys.USER] = rng.choice(USERS)


def set_rule(user):
    if entry := user.pick(Queue, lambda queue: queue.key in (*LEAVES, PARENT, "root")):
        rng = user.rng
        by_model = json.dumps(
            {MODEL: {rng.choice([*LABELS[MODEL], "*"]): {GPU: rng.randint(1, 2)}}}
        )
        caps = [{GPU: rng.randint(1, 4)}, {"jobs": 1}, {"cpu": 4, "jobs": 2}]
        rules = [
            {keys.MIN_RUN_TIME: rng.choice(["20s", "100s"])},
            {
                keys.DEFAULT_TIME_LIMIT: "40s",
                keys.ENFORCE_TIME_LIMIT: rng.choice(["true", "false"]),
            },
            {keys.MAX_TIME_LIMIT: rng.choice(["50s", "200s"]), keys.ENFORCE_TIME_LIMIT: "true"},
            *[{keys.PER_USER: json.dumps(rng.choice(caps))}] * 2,
            {keys.NAMESPACES: rng.choice(["default", "default", "other"])},
            {keys.PROTECTED_MAY_BORROW: "false"},
            {keys.DESERVED_BY_LABEL: by_model},
            # With several such guarantees, the checker is more lenient than the scheduler.
            *[{keys.GUARANTEE_BY_LABEL: by_model}] * 3 * (entry.obj.key == "b"),
            {key: None for key in entry.obj.metadata.annotations if key.startswith("lahar.dev/")},
        ]
        user.edit(entry, {"metadata": {"annotations": rng.choice(rules)}})


def reserve(user):
    rng = user.rng
    made = reservation(
        f"r{rng.getrandbits(16)}",
        start=timestamp(int(user.clock.now) + rng.choice([0, 5, 30, 100])),
        duration=rng.choice(["20s", "150s", "30000s"]),
        notice=rng.choice(["1s", "20s", "24h"]),
        evict=rng.random() < 0.5,
        queues=rng.choice([[], [], ["a"], ["b", "default"]]),
        resources=rng.choice([{}, amounts(gpus=rng.randint(1, 5))]),
        selector=rng.choice([None, {RACK: rng.choice(LABELS[RACK])}]),
    )
    user.tell(f"  {made}")
    user.submit(made)


def edit_reservation(user):
    if entry := user.pick(Reservation):
        rng = user.rng
        if rng.random() < 0.3:
            user.store.delete(entry)
            return
        edits = [{"duration": "10s"}, {"evict": True}, {"queues": ["a"]}, {"nodeSelector": None}]
        user.edit(entry, {"spec": rng.choice(edits)})


def hold_job(user):
    if entry := user.pick((Job, PodGroup), _is_users):
        user.edit(entry, {"metadata": {"annotations": {keys.ON_HOLD: "true"}}})
        if user.rng.random() < 0.7:
            user.later(
                lambda: user.edit(entry, {"metadata": {"annotations": {keys.ON_HOLD: None}}})
            )


def put_on_top(user):
    if entry := user.pick((Job, PodGroup), _is_users):
        annotations = {keys.TOP: top_annotation([entry.obj.metadata.uid])}
        user.edit(user.store.table(Queue)["root"], {"metadata": {"annotations": annotations}})


def move_job(user):
    if entry := user.pick(Job):
        user.edit(entry, {"spec": {"queue": user.rng.choice(LEAVES)}})


def _is_users(work):
    return isinstance(work, Job) or not work.metadata.owner_references


SET_UP = [set_rule] * 3 + [reserve]
CHANGES = [set_rule] * 3 + [reserve] * 3 + [edit_reservation, hold_job, put_on_top, move_job]
