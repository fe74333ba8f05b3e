"""Whether a pod's claims fit a node, by Lahar and by the real kube-scheduler.

`LAHAR_DIFFERENTIAL_SEEDS=40` runs more random clusters.
"""

import os
import time
from collections import defaultdict

from lahar.api.core import Namespace, Node
from lahar.api.devices import DEVICE_KINDS, DeviceClass, ResourceClaim
from lahar.api.kinds import decode_as
from lahar.api.pod import Pod
from lahar.scheduler.framework.config import DEFAULT_CONFIG, parse_config
from lahar.sim.explain.verdicts import judge_pods
from tests.differential.devices import CLASSES, FEATURES, RandomDevices
from tests.differential.oracle import Oracle
from tests.differential.test_filters import each_of

SEEDS = range(int(os.environ.get("LAHAR_DIFFERENTIAL_SEEDS", "2")))
ADMIN_ACCESS = "resource.kubernetes.io/admin-access"


def test_claims_fit_the_same_nodes_as_for_kube_scheduler(bare_cluster):
    cluster = bare_cluster
    cluster.create(CLASSES)
    cluster.patch(Namespace, "default", {"metadata": {"labels": {ADMIN_ACCESS: "true"}}}, "")
    differences, outcomes, compared = [], defaultdict(set), 0
    with Oracle(cluster) as oracle:
        for seed in SEEDS:
            made = RandomDevices(seed)
            cluster.call(create(cluster.client, made.objects))
            kinds = (Node, Pod, *DEVICE_KINDS)
            objects = [decode_as(kind, each) for kind in kinds for each in cluster.list(kind)]
            answers = oracle.ask()
            verdicts = judge_pods(objects, parse_config(DEFAULT_CONFIG), time.time())
            for key, feature in made.feature_of.items():
                fits = {name for name, each in verdicts[key].items() if each.verdict == "fits"}
                feasible, message = answers[key]
                compared += len(verdicts[key])
                outcomes[feature] |= {name in fits for name in verdicts[key]}
                if fits != feasible:
                    ours = {name: verdicts[key][name] for name in fits ^ feasible}
                    differences.append(f"seed {seed}, {key} ({feature}): {ours}, but {message}")
            cluster.call(remove(cluster.client, objects))
    cluster.patch(Namespace, "default", {"metadata": {"labels": {ADMIN_ACCESS: None}}}, "")
    print(f"{compared} verdicts compared")
    assert not differences, "\n".join(differences)
    assert [name for name in FEATURES if outcomes[name] != {True, False}] == []


async def create(client, manifests):
    async def one(manifest):
        await client.create(manifest)
        if manifest["kind"] == "ResourceClaim" and "status" in manifest:
            place = (ResourceClaim.resource, "default", manifest["metadata"]["name"])
            await client.patch(*place, {"status": manifest["status"]}, subresource="status")

    await each_of(manifests, one)


async def remove(client, objects):
    async def one(obj):
        place = (obj.resource, obj.metadata.namespace, obj.metadata.name)
        await client.delete(*place, {"gracePeriodSeconds": 0})

    await each_of([each for each in objects if type(each) is not DeviceClass], one)
