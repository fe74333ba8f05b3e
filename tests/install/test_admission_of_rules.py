"""The chart's webhooks stamp the user, and refuse what rules and reservations forbid."""

import time

import pytest

from lahar.api.batch import Job
from lahar.api.meta import timestamp
from lahar.api.scheduling import PodGroup
from tests.builders import job, manifest, nodes, pod_group, queue, reservation, rules
from tests.install.release import Release
from tests.live import eventually

USER = "lahar.dev/user"


def denial(cluster, *manifests):
    return cluster.kubectl("apply", "-f", "-", stdin=list(manifests), check=False).stderr


def as_user(name, cluster, *arguments, **options):
    return cluster.kubectl(f"--as={name}", "--as-group=system:masters", *arguments, **options)


def user_of(found):
    return found["metadata"].get("annotations", {}).get(USER)


@pytest.fixture
def installed(cluster):
    Release(cluster).start_replica()
    eventually(lambda: "does not exist" in denial(cluster, job("probe", queue="none")))
    return cluster


def test_nobody_can_forge_or_change_the_user(installed):
    forged = {"annotations": rules(user="bob")}
    made = as_user(
        "ann", installed, "apply", "-f", "-", stdin=[job("a", **forged), pod_group("g", **forged)]
    )
    assert "cannot be set" in made.stderr
    for kind, name, word in ((Job, "a", "vcjob"), (PodGroup, "g", "podgroup")):
        for change in (f"{USER}=bob", f"{USER}-"):
            as_user("bob", installed, "annotate", "--overwrite", word, name, change)
            assert user_of(installed.get(kind, name)) == "ann"


def test_the_jobs_of_a_cron_job_are_its_creators(installed):
    template = {"metadata": {"annotations": rules(user="bob")}, "spec": job("a")["spec"]}
    spec = {"schedule": "@every 1s", "concurrencyPolicy": "Forbid", "jobTemplate": template}
    nightly = manifest("batch.volcano.sh/v1alpha1", "CronJob", "nightly", spec=spec)
    as_user("ann", installed, "apply", "-f", "-", stdin=[nightly])
    assert user_of(eventually(lambda: installed.list(Job))[0]) == "ann"


def test_an_operators_groups_count_under_their_namespace(installed):
    group = pod_group("g", annotations=rules(user="bob"))
    owner = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": "t", "uid": "1"}
    group["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    as_user("system:serviceaccount:kubeflow:operator", installed, "apply", "-f", "-", stdin=[group])
    assert user_of(installed.get(PodGroup, "g")) is None


def test_bad_input_is_refused_with_its_cause(installed):
    def window(name, hours):
        return reservation(name, start=timestamp(int(time.time()) + hours * 3600), duration="2h")

    strict = queue("strict", annotations=rules(namespaces="vision"))
    short = queue("short", annotations=rules(max_time_limit="1h"))
    installed.create(nodes(1, gpus=8), window("first", 1), strict, short, job("ok", queue="short"))
    eventually(
        lambda: "takes no jobs from namespace" in denial(installed, job("a", queue="strict"))
    )
    for refused, cause in (
        (window("second", 2), "overlaps reservation 'first'"),
        (window("past", -5), "is in the past"),
        (queue("q", annotations=rules(min_run_time="30min")), "'30min' is not a duration"),
        (job("long", queue="short", limit="2h"), "above the 1h that queue short allows"),
    ):
        assert cause in denial(installed, refused)
    longer = installed.kubectl("annotate", "vcjob", "ok", "lahar.dev/time-limit=2h", check=False)
    assert "above the 1h" in longer.stderr
