"""`lahar job` and `lahar pod` on a real API server."""

import json

import pytest
import yaml

from lahar.api.batch import Job
from lahar.api.bus import Command
from lahar.api.disruptions import DISRUPTIONS, Cause, Disruption, encode_disruptions
from tests.admission.manifests import container, job, pod_group, task
from tests.cli.terminal import Terminal


@pytest.fixture
def lahar(cluster):
    return Terminal(cluster.kubeconfig)


def set_phase(cluster, name, phase, **counts):
    status = {"state": {"phase": phase}, **counts}
    return cluster.patch(Job, name, {"status": status}, subresource="status")


def test_run_makes_a_job_from_vcctls_flags(cluster, lahar):
    lahar("job run -N small -i alpine -m 2 -r 3 -R cpu=500m -L cpu=1,nvidia.com/gpu=1 -S other")
    spec = cluster.get(Job, "small")["spec"]
    (only,) = spec["tasks"]
    (main,) = only["template"]["spec"]["containers"]
    assert (spec["minAvailable"], spec["schedulerName"], only["replicas"]) == (2, "other", 3)
    assert main["image"] == "alpine"
    limits = {"cpu": "1", "nvidia.com/gpu": "1"}
    assert main["resources"] == {"requests": {"cpu": "500m"}, "limits": limits}


def test_run_takes_a_file_saved_on_windows_and_standard_input(cluster, lahar, tmp_path):
    file = tmp_path / "jobs.yaml"
    file.write_text(yaml.dump_all([job(name="a"), job(name="b")]), "utf-16", newline="\r\n")
    assert lahar("job run -n kube-public -f", file) == "Submitted job a\nSubmitted job b\n"
    assert json.loads(lahar("job run -f - -o json", stdin=json.dumps(job())))["metadata"]["uid"]
    assert [row["Name"] for row in lahar.table("job list -n kube-public")] == ["a", "b"]


def test_bad_input_is_named_and_creates_nothing(cluster, lahar):
    def refusal(*manifests, flags=""):
        return lahar.error(f"job run -f - {flags}", stdin=yaml.dump_all(manifests))

    elsewhere = job() | {"metadata": {"name": "a", "namespace": "kube-public"}}
    assert "found 'PodGroup'" in refusal(job(), pod_group())
    assert "minAvaliable" in refusal(job(minAvaliable=1))
    assert "--namespace is 'default'" in refusal(elsewhere, flags="-n default")
    assert "there is no Job" in refusal()
    assert "--requests: memory: '1GB'" in lahar.error("job run -N a -R memory=1GB")
    assert "--limits: 'cpu' is not NAME=QUANTITY" in lahar.error("job run -N a -L cpu")
    assert "missing.yaml: No such file" in lahar.error("job run -f missing.yaml")
    assert '"absent" not found' in lahar.error("job view -N absent")
    assert "cannot be empty" in lahar.error("job delete -N", "")
    assert cluster.list(Job) == []


def test_run_takes_a_queue_unless_the_file_names_another(cluster, lahar):
    lahar("job run made --queue lab")
    lahar("job run -f - -q lab", stdin=json.dumps(job(name="read")))
    other = yaml.dump_all([job(name="first"), job(name="second", queue="other")])

    assert "--queue is 'lab'" in lahar.error("job run -f - -q lab", stdin=other)
    assert "looks like a file" in lahar.error("job run train.yaml")
    queues = {each["metadata"]["name"]: each["spec"]["queue"] for each in cluster.list(Job)}
    assert queues == {"made": "lab", "read": "lab"}


def test_every_verb_takes_the_name_as_its_argument(cluster, lahar):
    lahar("job run a")
    lahar("job run kube-public/a")

    assert lahar("job view a -o json") == lahar("job view -N a -o json")
    assert "kube-public" in lahar("job view a -n kube-public")
    for unclear in ("", "a -N b", "kube-public/a -n default", "/a", "a b"):
        assert lahar.invoke(f"job delete {unclear}").exit_code == 2
    for verb in ("suspend", "resume", "delete"):
        lahar(f"job {verb} kube-public/a")
    assert [each["metadata"]["namespace"] for each in cluster.list(Job)] == ["default"]


def test_view_lists_disruptions(cluster, lahar):
    cluster.create(job())
    stored = encode_disruptions((Disruption("train-w-0", "n1", Cause.NODE_LOST, 60, 70),))
    set_phase(cluster, "train", "Running", controlledResources={DISRUPTIONS: stored})

    assert "1970-01-01T00:01:00Z   pod train-w-0 was lost with node n1" in lahar("job view train")


def test_list_counts_pods_and_filters(cluster, lahar):
    assert lahar("job list") == "No resources found\n"
    cluster.create(job(name="tune", queue="lab"), job(task(replicas=5), schedulerName="other"))
    set_phase(cluster, "train", "Running", running=4, failed=1, retryCount=2)
    (row,) = lahar.table("job list --all-namespaces --selector rai")
    del row["Creation"]
    assert row == {
        "Namespace": "default",
        "Name": "train",
        "Phase": "Running",
        "JobType": "Batch",
        "Replicas": "5",
        "Min": "5",
        "Pending": "0",
        "Running": "4",
        "Succeeded": "0",
        "Failed": "1",
        "Unknown": "0",
        "RetryCount": "2",
    }
    assert [row["Name"] for row in lahar.table("job list -q lab")] == ["tune"]
    listed = yaml.safe_load(lahar("job list -S other -o yaml"))["items"]
    assert [each["metadata"]["name"] for each in listed] == ["train"]


def test_view_says_why_a_job_waits_and_keeps_control_characters_inert(cluster, lahar):
    cluster.create(job())
    uid = set_phase(cluster, "train", "Pending")["metadata"]["uid"]
    waiting = {"type": "Unschedulable", "status": "True", "message": "no \x1b[2J[bold]room"}
    cluster.create(pod_group(f"train-{uid}") | {"status": {"conditions": [waiting]}})
    event = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": "e"}, "reason": "Noted"}
    cluster.create(event | {"involvedObject": {"uid": uid, "namespace": "default"}})
    shown = lahar("job view -N train")
    assert r"no \x1b[2J[bold]room" in shown
    assert "Noted" in shown


def test_suspend_and_resume_issue_commands_until_the_job_has_ended(cluster, lahar):
    cluster.create(job())
    lahar("job suspend -N train")
    lahar("job resume -N train")
    uid = set_phase(cluster, "train", "Completed")["metadata"]["uid"]
    assert "is Completed" in lahar.error("job resume -N train")
    issued = [(each["action"], each["target"]["uid"]) for each in cluster.list(Command)]
    assert issued == [("AbortJob", uid), ("ResumeJob", uid)]
    lahar("job delete -N train")
    assert cluster.get(Job, "train") is None


def test_pod_list_finds_the_pods_of_a_job_or_of_any_workload_in_a_queue(cluster, lahar):
    def pod(name, **metadata):
        head = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, **metadata}}
        return head | {"spec": {"containers": [container()]}}

    def names(flags):
        return [row["Name"] for row in lahar.table(f"pod list {flags}")]

    cluster.create(
        pod("a-w-0", labels={"volcano.sh/job-name": "a", "volcano.sh/queue-name": "lab"}),
        pod("b-w-0", labels={"volcano.sh/job-name": "b", "volcano.sh/queue-name": "default"}),
        pod("driver", annotations={"scheduling.k8s.io/group-name": "spark"}),
        pod("stranger"),
        pod_group("spark", queue="lab"),
    )
    assert names("") == ["a-w-0", "b-w-0"]
    assert names("-q lab") == ["a-w-0", "driver"]
    assert names("-j b") == ["b-w-0"]
    assert lahar("pod list -j", "a,x!=y") == "No resources found\n"


def test_the_shell_completes_verbs_and_names_from_the_cluster(cluster, lahar):
    def completions(words):
        lahar.env |= {"_LAHAR_COMPLETE": "complete_bash", "COMP_WORDS": words}
        lahar.env |= {"COMP_CWORD": str(len(words.split()) - 1)}
        return lahar("").split()

    cluster.create(job(name="train"), job(name="tune"), job(name="serve"))
    assert completions("lahar job su") == ["suspend"]
    assert completions("lahar job view -N t") == ["train", "tune"]
    assert completions("lahar job view t") == ["train", "tune"]
    assert completions("lahar job view -k missing -N t") == []
