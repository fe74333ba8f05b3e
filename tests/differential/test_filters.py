"""Lahar's filters against the real kube-scheduler's, on random clusters.

`LAHAR_DIFFERENTIAL_SEEDS=40` runs more of them.
"""

import asyncio
import os
import re
import time
from collections import defaultdict

from lahar.api.core import Namespace, Node
from lahar.api.kinds import decode_as, find_kind
from lahar.api.pod import Pod
from lahar.api.storage import STORAGE_KINDS
from lahar.scheduler.framework.config import DEFAULT_CONFIG, parse_config
from lahar.sim.explain.verdicts import judge_pods
from tests.differential.clusters import FEATURES, FIXTURES, RandomCluster
from tests.differential.oracle import Oracle

SEEDS = range(int(os.environ.get("LAHAR_DIFFERENTIAL_SEEDS", "3")))
KINDS = (Node, Pod, *STORAGE_KINDS)

# Words of the reason for which each feature must rule out some node.
REASONS = {
    "insufficient (cpu|memory)": "requests, init containers, sidecars",
    "insufficient cpu": "overhead, pod-level resources",
    "insufficient nvidia": "extended resources",
    "too many pods": "pod count",
    "cordoned": "cordon",
    "untolerated taint": "taints",
    "^not ": "node selector",
    "node selector or affinity": "In, NotIn, Exists, DoesNotExist, Gt, Lt, matchFields",
    "host port": "host ports",
    "^pod affinity": "pod affinity, affinity to itself",
    "^pod anti-affinity": "pod anti-affinity",
    "^pod (anti-)?affinity": "namespace selector, affinity label keys",
    "another pod's anti-affinity": "symmetric anti-affinity",
    "topology spread": (
        "spread, minDomains, nodeAffinityPolicy, nodeTaintsPolicy, spread label keys"
    ),
    "gate": "scheduling gates",
    "out of reach": "volume affinity",
    "outside the zone": "volume zone",
    "does not exist|is not bound": "unusable claim",
    "no available volume": "static binding",
    "allowedTopologies": "allowed topologies",
    "not enough storage": "storage capacity",
    "to be provisioned for": "selected node",
    "ephemeral claim": "ephemeral volume",
    "attach limit": "attach limit",
    "ReadWriteOncePod": "ReadWriteOncePod",
}
REASON_OF = {name: words for words, names in REASONS.items() for name in names.split(", ")}


def test_pods_fit_the_same_nodes_as_for_kube_scheduler(bare_cluster):
    cluster = bare_cluster
    cluster.create(FIXTURES)
    differences, outcomes, compared = [], defaultdict(set), 0
    with Oracle(cluster) as oracle:
        for seed in SEEDS:
            made = RandomCluster(seed)
            cluster.call(create(cluster.client, made.objects))
            answers = oracle.ask()
            stored = {kind: cluster.list(kind) for kind in (Namespace, *KINDS)}
            objects = [decode_as(kind, each) for kind in stored for each in stored[kind]]
            verdicts = judge_pods(objects, parse_config(DEFAULT_CONFIG), time.time())
            assert answers.keys() == verdicts.keys() == made.feature_of.keys()
            for key, feature in made.feature_of.items():
                compared += len(verdicts[key])
                outcomes[feature] |= outcomes_of(feature, verdicts[key])
                if difference := compare(verdicts[key], *answers[key]):
                    differences.append(f"seed {seed}, {key} ({feature}): {difference}")
            cluster.call(remove(cluster.client, [each for each in objects if type(each) in KINDS]))
    print(f"{compared} verdicts compared")
    assert not differences, "\n".join(differences)
    assert [name for name in FEATURES if outcomes[name] != {"passes", "rules out"}] == []


def compare(verdicts, feasible, message):
    fits = {name for name, each in verdicts.items() if each.verdict == "fits"}
    if fits != feasible:
        return f"{ {name: verdicts[name] for name in fits ^ feasible} }, but {message}"
    # kube-scheduler stops at a node's first failure, so it may miss a later one that is final.
    # The nodes that it does give up on must be among Lahar's.
    final = re.search(r"(\d+) Preemption is not helpful", message)
    given_up = int(final[1]) - len(feasible) if final else 0
    never = sum(each.verdict == "never" for each in verdicts.values())
    if never < given_up:
        return f"only {never} nodes are never, but {message}"
    busy = sum(each.verdict == "busy" for each in verdicts.values())
    curable = re.search(r"(\d+) No preemption victims", message)
    if busy > (int(curable[1]) if curable else 0):
        return f"{busy} nodes are busy, but {message}"
    return None


def outcomes_of(feature, verdicts):
    """A feature rules a node out only if nothing else would have."""
    words = REASON_OF.get(feature, "")
    return {
        "passes" if each.verdict == "fits" else "rules out"
        for each in verdicts.values()
        if all(re.search(words, reason) for reason in each.reasons)
    }


async def create(client, manifests):
    """With the statuses, owners and deletions that only a second write can give."""
    uids = {}

    async def one(manifest):
        meta = manifest["metadata"]
        if meta.get("annotations", {}).get("owner") == "owned":
            name = meta["name"].partition("-")[0]
            owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uids[name]}
            meta["ownerReferences"] = [owner | {"controller": True}]
        uids[meta["name"]] = (await client.create(manifest))["metadata"]["uid"]
        resource = find_kind(manifest["apiVersion"], manifest["kind"]).resource
        place = (resource, meta.get("namespace", ""), meta["name"])
        if "phase" in manifest.get("status", ()):
            await client.patch(*place, {"status": manifest["status"]}, subresource="status")
        if "terminating" in meta.get("labels", ()):
            await client.delete(*place, {"gracePeriodSeconds": 3600})

    await each_of([each for each in manifests if each["kind"] == "Pod"], one)
    await each_of([each for each in manifests if each["kind"] != "Pod"], one)


async def remove(client, objects):
    async def one(obj):
        place = (obj.resource, obj.metadata.namespace, obj.metadata.name)
        await client.delete(*place, {"gracePeriodSeconds": 0})
        if obj.resource.kind.startswith("PersistentVolume"):
            await client.patch(*place, {"metadata": {"finalizers": None}})

    await each_of(objects, one)


async def each_of(items, action):
    async def work(remaining):
        for item in remaining:
            await action(item)

    remaining = iter(items)
    await asyncio.gather(*(work(remaining) for _ in range(8)))
