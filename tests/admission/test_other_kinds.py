"""PodGroups, HyperNodes, CronJobs, JobFlows and JobTemplates."""

import pytest

from lahar.admission.review import admit
from lahar.api.errors import InputError
from lahar.api.kinds import find_kind
from tests.admission.manifests import (
    cron_job,
    hyper_node,
    job,
    job_flow,
    job_template,
    pod_group,
    queue,
    queues,
)

QUEUES = queues(queue("closed", status={"state": "Closed"}))
BOTH_TIERS = {"highestTierAllowed": 1, "highestTierName": "rack"}


def admitted(manifest, old=None):
    return admit(find_kind(manifest["apiVersion"], manifest["kind"]), manifest, old, QUEUES)


@pytest.mark.parametrize(
    "manifest",
    [
        pytest.param(pod_group(), id="an empty PodGroup, as Spark makes"),
        pytest.param(hyper_node({"regexMatch": {"pattern": r"^gpu-\d+$"}}), id="a pattern"),
        pytest.param(hyper_node({"labelMatch": {}}), id="an empty labelMatch"),
        pytest.param(hyper_node({"exactMatch": {"name": "a." * 40 + "b"}}), id="a long node name"),
        pytest.param(hyper_node({"exactMatch": {"name": "Rack_1"}}), id="a qualified name"),
        pytest.param(cron_job(schedule="@hourly", timeZone="Asia/Tokyo"), id="a time zone"),
        pytest.param(cron_job(job(queue="later")), id="a CronJob whose queue comes later"),
        pytest.param(job_flow(a=[], b=["a"], c=["a", "b"]), id="a flow"),
        pytest.param(job_template(), id="a template"),
        pytest.param({"apiVersion": "v1", "kind": "Pod", "spec": 3}, id="a kind with no rules"),
    ],
)
def test_admitted_unchanged(manifest):
    assert admitted(manifest) == manifest


DENIED = {
    "spec.queue: queue 'gone' does not exist": pod_group(queue="gone"),
    "spec.queue: queue 'closed' is Closed": pod_group(queue="closed"),
    "spec.minResources: cpu: 'many'": pod_group(minResources={"cpu": "many"}),
    "spec.networkTopology: set": pod_group(networkTopology=BOTH_TIERS),
    "subGroupPolicy[0].networkTopology": pod_group(
        subGroupPolicy=[{"networkTopology": BOTH_TIERS}]
    ),
    "at least one member": hyper_node(),
    "members[0].selector: set exactly one": hyper_node({}),
    "members[1].selector: set exactly one": hyper_node(
        {"labelMatch": {}}, {"labelMatch": {}, "exactMatch": {"name": "n1"}}
    ),
    "exactMatch.name: 'node-*' must be": hyper_node({"exactMatch": {"name": "node-*"}}),
    "exactMatch.name: 'n1, n2' must be": hyper_node({"exactMatch": {"name": "n1, n2"}}),
    "'gpu-(' is not valid RE2": hyper_node({"regexMatch": {"pattern": "gpu-("}}),
    "'(?=a)' is not valid RE2": hyper_node({"regexMatch": {"pattern": "(?=a)"}}),
    "operator 'Gt' is not one of": hyper_node(
        {"labelMatch": {"matchExpressions": [{"key": "a", "operator": "Gt", "values": ["1"]}]}}
    ),
    "61 * * * *": cron_job(schedule="61 * * * *"),
    "timeZone": cron_job(schedule="TZ=UTC 0 3 * * *"),
    "Mars/Olympus": cron_job(timeZone="Mars/Olympus"),
    "the limit is 52": cron_job(name="n" * 53),
    "would have 65 characters": cron_job(name="n" * 52),
    "spec.jobTemplate.spec.minAvailable: 9": cron_job(job(minAvailable=9)),
    "spec.minAvailable: 9": job_template(template=job(minAvailable=9)),
    "'a' depends on 'z', which is not a flow": job_flow(a=["z"]),
    "forms a cycle: a -> a": job_flow(a=["a"]),
}


@pytest.mark.parametrize("message", DENIED)
def test_denied_with_the_field_and_the_cause(message):
    with pytest.raises(InputError) as denial:
        admitted(DENIED[message])
    assert message in str(denial.value)


def test_a_pod_group_can_be_resized_after_its_queue_has_closed():
    resized = pod_group(queue="closed", minMember=4)
    assert admitted(resized, pod_group(queue="closed", minMember=2)) == resized
