"""Devices on a real API server, with Kubernetes' own ResourceClaim controller."""

from collections import Counter

import pytest

from lahar.api.batch import Job
from lahar.api.devices import FINALIZER, ResourceClaim
from lahar.api.pod import Pod
from lahar.api.scheduling import Queue
from tests.builders import config, gang, job, manifest, nodes, pod, priority_class
from tests.cli.terminal import Terminal
from tests.devices import (
    CLASS,
    DEVICES,
    DRIVER,
    attribute,
    claim_template,
    device,
    device_class,
    exactly,
    resource_claim,
    resource_slice,
    uses,
)
from tests.live import eventually


@pytest.fixture
def cluster(cluster):
    """Two nodes with two devices each."""
    slices = [resource_slice(name, 2) for name in ("n1", "n2")]
    cluster.create(nodes(2), slices, claim_template("one"))
    cluster.start_controller_manager()
    cluster.start_kubelet()
    return cluster


def holders(cluster):
    """By pool and device, how many claims have it."""
    statuses = (each.get("status", {}) for each in cluster.list(ResourceClaim))
    results = (status["allocation"]["devices"]["results"] for status in statuses if status)
    return Counter((each["pool"], each["device"]) for some in results for each in some)


def test_a_gang_runs_on_its_devices_and_frees_them(cluster):
    parameters = {"opaque": {"driver": DRIVER, "parameters": {"sharing": "none"}}}
    cluster.create(device_class(config=[parameters]))
    cluster.run_lahar()
    cluster.create(job("a", pods=4, run_for=4, **uses("one")))

    placed = cluster.wait_until_bound("a-", 4)
    assert len(holders(cluster)) == 4
    for claim in cluster.list(ResourceClaim):
        allocation, owner = claim["status"]["allocation"], claim["metadata"]["ownerReferences"][0]
        assert allocation["devices"]["results"][0]["pool"] == placed[owner["name"]]
        assert allocation["devices"]["config"] == [
            {"source": "FromClass", "requests": ["r0"]} | parameters
        ]
        assert [each["uid"] for each in claim["status"]["reservedFor"]] == [owner["uid"]]
        assert claim["metadata"]["finalizers"] == [FINALIZER]
    eventually(lambda: cluster.get(Queue, "default", "")["status"]["allocated"].get(DEVICES) == "4")

    cluster.create(job("b", pods=4, run_for=1, **uses("one")))
    eventually(lambda: cluster.phase(Job, "b") == "Completed")
    eventually(lambda: cluster.list(ResourceClaim) == [])


def test_a_pod_is_preempted_for_its_device(cluster):
    cluster.configure(config("enqueue, allocate, preempt", "priority conformance", "predicates"))
    cluster.create(device_class(), priority_class("priority-9", 9))
    large = [device("gpu-0", {"large": True}), device("gpu-1")]
    cluster.call(cluster.client.apply(resource_slice("n2", large)))
    is_large = f"has({attribute('large')})"
    cluster.create(claim_template("large", exactly(1, is_large)))
    cluster.run_lahar()
    cluster.create(pod("holder", terminationGracePeriodSeconds=1, **uses("large")))
    cluster.wait_until_bound("holder")
    cluster.create([pod(f"other-{index}", **uses("one")) for index in range(3)])
    cluster.wait_until_bound("other-", 3)

    cluster.create(pod("urgent", priority=9, **uses("large")))
    assert cluster.wait_until_bound("urgent") == {"urgent": "n2"}
    assert sorted(cluster.placements()) == ["other-0", "other-1", "other-2", "urgent"]
    assert list(holders(cluster).values()) == [1] * 4


def test_a_crash_between_claims_and_binds_leaks_no_device_and_gives_none_twice(cluster):
    cluster.create(device_class())
    # It dies when it would send its first bind, once the claims of the whole gang are written.
    dying = "import os; from lahar.scheduler.binding.dispatch import Dispatcher as D"
    first = cluster.run_lahar(prelude=f"{dying}; D._release = lambda *_: os.kill(os.getpid(), 9)")
    cluster.create(gang("lost", 3, **uses("one")))
    eventually(lambda: not first.running)
    assert (len(holders(cluster)), cluster.placements()) == (3, {})

    # The gang no longer fits, so nothing but Lahar would free its claims.
    cluster.delete(Pod, "lost-2")
    cluster.create(gang("next", 4, **uses("one")))
    cluster.run_lahar()
    cluster.wait_until_bound("next-", 4)
    assert list(holders(cluster).values()) == [1] * 4
    left = [each for each in cluster.list(ResourceClaim) if "lost" in each["metadata"]["name"]]
    assert [each for each in left if each.get("status")] == []


def test_shared_claims_shares_and_extended_resources_are_written_as_kubernetes_wants(cluster):
    step = {"default": "10Gi", "validRange": {"min": "10Gi", "step": "10Gi"}}
    shared = [device("vf", memory="40Gi", policy=step)]
    cluster.create(
        device_class(extendedResourceName="example.com/gpu"),
        device_class("vf.example.com"),
        resource_slice("n1", shared, driver="vf.example.com"),
        claim_template("part", exactly(of="vf.example.com", memory="11Gi")),
        resource_claim("card", exactly(tolerations=[{"key": "hot", "value": "yes"}])),
    )
    cluster.run_lahar()
    cluster.create(
        gang("team", 3, **uses(claims=["card"])), gang("part", 3, minimum=1, **uses("part"))
    )
    cluster.create(pod("plain", resources={"example.com/gpu": 2}))

    assert len(set(cluster.wait_until_bound("team-", 3).values())) == 1
    assert len(cluster.get(ResourceClaim, "card")["status"]["reservedFor"]) == 3
    cluster.wait_until_bound("part-", 2)
    shares = (c["status"] for c in cluster.list(ResourceClaim) if "part" in c["metadata"]["name"])
    results = [each["allocation"]["devices"]["results"][0] for each in shares if each]
    assert [each["consumedCapacity"]["memory"] for each in results] == [str(20 * 2**30)] * 2
    assert len({each["shareID"] for each in results}) == 2

    cluster.wait_until_bound("plain")
    named = cluster.get(Pod, "plain")["status"]["extendedResourceClaimStatus"]
    claim = cluster.get(ResourceClaim, named["resourceClaimName"])
    served = {each["request"] for each in claim["status"]["allocation"]["devices"]["results"]}
    assert served == {each["requestName"] for each in named["requestMappings"]}
    cluster.delete(Pod, "plain", gracePeriodSeconds=0)
    eventually(lambda: cluster.get(ResourceClaim, named["resourceClaimName"]) is None)


def test_a_refused_write_unplaces_the_gang_and_frees_what_was_written(cluster):
    rule = {"apiGroups": ["resource.k8s.io"], "apiVersions": ["v1"], "operations": ["UPDATE"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"resources": ["resourceclaims/status"]}]},
        "validations": [{"expression": "object.metadata.name != 'b'", "message": "not this one"}],
    }
    binding = {"policyName": "no", "validationActions": ["Deny"]}
    version = "admissionregistration.k8s.io/v1"
    cluster.create(
        manifest(version, "ValidatingAdmissionPolicy", "no", spec=policy),
        manifest(version, "ValidatingAdmissionPolicyBinding", "no", spec=binding),
        device_class(),
        [resource_claim(name) for name in "ab"],
    )
    cluster.run_lahar()
    cluster.create(pod("p", **uses(claims=["a", "b"])))

    eventually(lambda: "not this one" in str(cluster.get(Pod, "p")["status"]))
    eventually(lambda: not holders(cluster))
    assert cluster.placements() == {}


def test_a_snapshot_keeps_who_has_which_device(cluster, tmp_path):
    secret = {"opaque": {"driver": DRIVER, "parameters": {"token": "hunter2"}}}
    cluster.create(device_class(config=[secret]))
    cluster.run_lahar()
    cluster.create(job("a", pods=3, **uses("one")))
    cluster.wait_until_bound("a-", 3)
    cluster.create(job("b", pods=2, **uses("one")))

    terminal = Terminal(cluster.kubeconfig)
    eventually(lambda: CLASS in terminal("explain", "b"))
    (path := tmp_path / "cluster.yaml").write_text(terminal("snapshot"))
    assert "hunter2" not in path.read_text()
    assert CLASS in terminal("explain", "b", "-f", str(path))
