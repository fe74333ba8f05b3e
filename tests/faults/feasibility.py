"""No work waits that could start: that would be a deadlock, a lost wake-up or quota kept in vain.

Work is placed first fit, by the checker's rules. What that places is feasible; it may miss what is.
"""

from collections import Counter
from copy import copy

import msgspec

from lahar.api import templates
from lahar.api.batch import Job
from lahar.api.core import Node, ResourceQuota
from lahar.api.keys import GUARANTEE_BY_LABEL
from lahar.api.meta import ObjectMeta
from lahar.api.pod import Pod, PodSpec
from lahar.api.quantity import GPU, parse_resources
from lahar.api.queue_gate import is_gated
from lahar.api.scheduling import ROOT_QUEUE, PodGroup, Queue
from lahar.api.storage import CSINode, PersistentVolumeClaim
from lahar.scheduler.checker.binds import objections
from lahar.scheduler.checker.record import Record, gang_lack, total
from lahar.scheduler.checker.rules import rules_of
from lahar.sim.apiserver.node_load import samples_of
from tests.faults.clusters import CARD_SIZE, CARDS_A_NODE, VGPU_MEMORY, VGPU_NUMBER, VGPU_REGISTER
from tests.faults.devices import has_devices
from tests.faults.promises import require
from tests.scheduler.properties.worlds import CARD_MEMORY, CARDS

_ACTIVE = ("", "Pending", "Running", "Restarting")


def check_nothing_feasible_waits(trial, held=()):
    """The cluster must be still. `held` are the groups that wait for room which others hold."""
    store = trial.store
    record = Record(trial.config, ("volcano",), "default", ())
    record.now = trial.clock.now
    for entry in store.entries():
        record.observe(entry.obj)
    record.samples = samples_of(record.all(Node).values())
    _drop_doubtful_nodes(record)
    for entry in record.pods.values():
        ours = entry.pod.spec.scheduler_name == "volcano" and entry.waiting
        require(not ours or entry.group, f"{entry.pod.key} has no group")
    for job in record.all(Job).values():
        key = f"{job.metadata.namespace}/{templates.group_name(job)}"
        if job.status.state.phase in _ACTIVE:
            require(key in record.all(PodGroup), f"{job.key} has no PodGroup")
    # What a group declares beyond its pods counts against the admission of all others.
    declaring = any(_declares(trial, record, group) for group in record.all(PodGroup).values())
    for key, group in record.all(PodGroup).items():
        admitted = group.status.phase not in ("", "Pending")
        if key not in held and _queue_takes_work(record, key):
            if admitted or not (declaring or _is_opaque(record, group)):
                _check_group(trial, record, group)


def _check_group(trial, record, group):
    members = list(record.members.get(group.key, ()))
    ready = [each for each in members if each.ready]
    waiting = [each for each in members if each.waiting and not is_gated(each.pod)]
    owner = trial.store.controller_of(group)
    job = owner.obj if owner and type(owner.obj) is Job else None
    missing = list(_missing_pods(trial, record, job)) if job else []
    placed = (
        _first_fit(record, [*waiting, *missing])
        if _within_quota(trial, record, job, missing)
        else {}
    )
    # Which of its pods a Job needs first is not for this check to say, so all of them must fit.
    in_stages = missing or (job and any(map(templates.task_waits, job.spec.tasks)))
    if not in_stages or len(placed) == len(waiting) + len(missing):
        _require_no_gang(group, ready, placed)
    if job and not any(each.node for each in members):
        left = [*ready, *(each for each in members if each.waiting), *missing]
        require(len(left) > len(ready), f"{job.key} has nothing left to run, and does not end")
        lack = gang_lack(group, left)
        require(lack is None, f"{job.key} can have only {lack}, and does not end")


def _require_no_gang(group, ready, placed):
    where = {entry.pod.metadata.name: node for entry, node in placed.items()}
    if placed and not _splits_a_subgroup(group, [*ready, *placed]):
        lack = gang_lack(group, [*ready, *placed])
        require(lack, f"{group.key} waits, though it fits as {where}")


def _splits_a_subgroup(group, pods):
    for policy in group.spec.sub_group_policy:
        sizes = Counter(each.pod.metadata.labels.get(policy.match_label_keys[0]) for each in pods)
        if any(size < policy.sub_group_size for value, size in sizes.items() if value):
            return True
    return False


def _missing_pods(trial, record, job):
    """Those that the Job has yet to create."""
    shared = [
        {"persistentVolumeClaim": {"claimName": each.volume_claim_name}}
        for each in job.spec.volumes
    ]
    for number, task in enumerate(job.spec.tasks):
        spec = task.template["spec"]
        spec = spec | {"schedulerName": "volcano", "volumes": [*spec.get("volumes", ()), *shared]}
        for index in range(task.replicas):
            name, labels, marks = templates.pod_identity(job, number, index)
            meta = ObjectMeta(name, "default", labels=labels, annotations=marks)
            pod = Pod(meta, msgspec.convert(spec, PodSpec))
            if pod.key not in record.pods and name not in trial.audit.jobs.succeeded(job):
                record.observe(pod)
                yield copy(record.pods[pod.key])
                record.forget(pod)


def _first_fit(record, entries):
    """The node of each pod that finds one."""
    others, placed = record.residents(), {}
    for entry in entries:
        for node in record.sizes:
            if (
                _has_cards(record, entry, node, others)
                and has_devices(record, entry, node, placed)
                and _has_quota_for_cards(record, entry, others)
                and _gets_volumes(record, entry, node, placed)
                and not any(objections(record, entry, node, others))
            ):
                entry.planned = placed[entry] = node
                others.append(entry)
                break
    for entry in placed:
        entry.planned = ""
    return placed


def _has_cards(record, entry, node, others):
    """Each card is taken whole, which spares first fit the sharing of cards."""
    near = [entry, *(each for each in others if each.node == node)]
    if not any(map(_cards_touched, near)) or not (_cards_touched(entry) or GPU in entry.footprint):
        return True
    marks = record.all(Node)[node].metadata.annotations
    broken = "false" in marks.get(VGPU_REGISTER, "") or "volcano.sh/gpu-unhealthy-ids" in marks
    used = sum(map(_cards_touched, near)) + total(near)[GPU]
    return not broken and used <= min(CARDS_A_NODE, record.sizes[node].get(GPU, 0))


def _has_quota_for_cards(record, entry, others):
    if VGPU_NUMBER not in entry.footprint:
        return True
    wanted = CARD_SIZE * total([entry, *others])[VGPU_NUMBER]
    queues = (record.all(Queue)[name] for name in record.queues_of(entry.group))
    limits = (parse_resources(queue.spec.capability) for queue in queues)
    return all(wanted <= each.get(VGPU_MEMORY, wanted) for each in limits)


def _gets_volumes(record, entry, node, placed):
    """An unbound claim is tried only where nothing can come in its way: no attach limit, no node
    chosen already, and no other node of the gang that must reach the same volume."""
    for volume in entry.pod.spec.volumes:
        named = volume.persistent_volume_claim
        claim = named and record.all(PersistentVolumeClaim).get(f"default/{named.claim_name}")
        if claim and claim.bound:
            continue
        if node in record.all(CSINode) or (claim and claim.selected_node):
            return False
        if named and any(each != node for each in placed.values()):
            return False
    return True


def _cards_touched(entry):
    needs = entry.footprint
    return needs.get(CARDS, 0) + needs.get(VGPU_NUMBER, 0) + (CARD_MEMORY in needs)


def _drop_doubtful_nodes(record):
    """Whether tainted nodes count towards guarantees depends on who tolerates them."""
    queues = record.all(Queue).values()
    if any(
        q.spec.guarantee.resource or GUARANTEE_BY_LABEL in q.metadata.annotations for q in queues
    ):
        for node in list(record.nodes()):
            if node.spec.taints or node.spec.unschedulable:
                record.sizes[node.key] = {}


def _queue_takes_work(record, key):
    queues, path = record.all(Queue), record.queues_of(key)
    if not all(name in queues and queues[name].status.state in ("", "Open") for name in path):
        return False
    rules = (rules_of(record, each) for each in record.members.get(key, ()))
    if any(each.namespaces.isdisjoint(("*", key.partition("/")[0])) for each in rules):
        return False
    if not record.switched_on("capacity", "Hierarchy"):
        return True
    parent = queues[path[0]].spec.parent or ROOT_QUEUE
    return parent == path[1] and all(each.spec.parent != path[0] for each in queues.values())


def _is_opaque(record, group):
    """Whether an operator's group declares more than its gang asks for."""
    if group.metadata.owner_references:
        return False
    members = [each for each in record.members.get(group.key, ()) if not each.pod.finished]
    asked = total(members[: group.spec.min_member])
    return any(
        n > asked[name] for name, n in parse_resources(group.spec.min_resources or {}).items()
    )


def _declares(trial, record, group):
    """Whether it is admitted and may rightly wait for more pods."""
    owner, members = group.metadata.controller, record.members.get(group.key, ())
    if group.status.phase in ("", "Pending", "Completed") or (
        owner and "volcano" in owner.api_version
    ):
        return False
    live = [each for each in members if not each.pod.finished]
    if not live:
        return not owner and group.metadata.uid not in trial.audit.populated
    return len(live) < group.spec.min_member or _is_opaque(record, group)


def _within_quota(trial, record, job, missing):
    """A Job that has begun to create its pods keeps quota for its tasks that start later."""
    for quota in record.all(ResourceQuota).values() if missing else ():
        used = total(each for each in record.pods.values() if not each.pod.finished)
        for other in list(record.all(Job).values()):
            staged = any(map(templates.task_waits, other.spec.tasks))
            if other is not job and staged and trial.store.dependents(other, Pod):
                if other.status.state.phase in _ACTIVE:
                    used += total(_missing_pods(trial, record, other))
        used += total(missing)
        for name, limit in parse_resources(quota.spec.hard).items():
            if used[name.removeprefix("requests.")] > limit:
                return False
    return True
