"""The webhooks and their certificate, as the real API server meets them."""

import asyncio
import json
import ssl
from base64 import b64decode
from datetime import UTC, datetime, timedelta
from http.client import HTTPSConnection

import pytest

from lahar.admission.review import Settings
from lahar.api.batch import Job
from lahar.api.core import Secret
from lahar.api.scheduling import Queue
from lahar.daemon.settings import WebhookSettings
from lahar.daemon.webhook import WebhookServer
from lahar.kube.certificates import CONFIGURATIONS, CertificateRotator
from lahar.kube.client import connect
from lahar.kube.transport import ApiError
from lahar.sandbox.process import free_port
from lahar.web.server import Address, application, serving
from lahar.web.webhook import MAX_BODY
from tests.admission.manifests import (
    container,
    cron_job,
    hyper_node,
    job,
    job_flow,
    job_template,
    pod_group,
    queue,
    task,
)
from tests.chart import NAMESPACE
from tests.cli.terminal import Terminal
from tests.install.release import Release
from tests.live import VOLCANO, eventually

NAME = "lahar-webhook"


@pytest.fixture
def release(cluster):
    return Release(cluster, "scheduler.enabled=false", "controllers.enabled=false")


@pytest.fixture
def webhooks(cluster, release):
    """Served from this process, with only the rights that the chart gives the webhooks."""

    async def serve():
        address = Address("127.0.0.1", release.port)
        async with connect(release.kubeconfig) as client:
            await WebhookServer(client, WebhookSettings(address, NAMESPACE, NAME, Settings())).run()

    cluster.spawn(serve())
    eventually(lambda: "denied the request" in verdict(cluster, job(minAvailable=9)))
    return release


def verdict(cluster, manifest):
    """What the server says against it, or an empty string. Nothing is created."""
    plural = manifest["kind"].lower() + "s"
    where = "" if plural in ("queues", "hypernodes") else "/namespaces/default"
    path = f"/apis/{manifest['apiVersion']}{where}/{plural}"
    try:
        cluster.call(cluster.client.request("POST", path, manifest, query={"dryRun": "All"}))
    except ApiError as error:
        return str(error)
    return ""


def connection(cluster, port):
    """One that trusts only what the API server has been told to trust."""
    bundle = cluster.get(CONFIGURATIONS[0], NAME)["webhooks"][0]["clientConfig"]["caBundle"]
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_verify_locations(cadata=b64decode(bundle).decode())
    return HTTPSConnection("127.0.0.1", port, context=tls, timeout=10)


def colocated(manifest):
    marks = {"annotations": {"volcano.sh/qos-level": "BE"}}
    return manifest | {"metadata": manifest["metadata"] | marks}


def test_every_kind_is_judged(cluster, webhooks):
    for manifest, cause in [
        (job(queue="gone"), "queue 'gone' does not exist"),
        (queue("q", parent="gone"), "queue 'gone' does not exist"),
        (pod_group(queue="gone"), "queue 'gone' does not exist"),
        (hyper_node({"regexMatch": {"pattern": "("}}), "not valid RE2"),
        (cron_job(schedule="often"), "not five cron fields"),
        (job_flow(a=["a"]), "cycle"),
        (job_template(template=job(minAvailable=9)), "minAvailable"),
        # Only the API server knows these rules.
        (
            job(task(container() | {"volumeMounts": [{"name": "v", "mountPath": "/v"}]})),
            "Not found",
        ),
        (job(task(container(**{"nvidia.com/gpu": 1}))), "Limit must be set"),
        (job(task(pod={"nodeSelecter": {}})), 'unknown field "template.spec.nodeSelecter"'),
    ]:
        assert cause in verdict(cluster, manifest)
    warned = cluster.kubectl("create", "-f", "-", stdin=[colocated(job())])
    assert "qos-level: needs colocation" in warned.stderr


def test_a_command_prints_each_of_the_webhooks_warnings_once(cluster, webhooks):
    manifest = colocated(job(priorityClassName="hihg"))

    said = Terminal(cluster.kubeconfig).invoke("job run -f -", stdin=json.dumps(manifest)).stderr

    assert (said.count("colocation"), said.count("hihg")) == (1, 1), said


def test_a_file_applies_at_once_and_again_and_only_its_sizes_can_change(cluster, webhooks):
    def apply(*tasks):
        file = [
            queue("dept"),
            queue("lab", parent="dept"),
            job(*tasks, queue="lab", minAvailable=1),
        ]
        return cluster.kubectl("apply", "-f", "-", stdin=file, check=False).stderr

    assert apply(task(name="")) == apply(task(name="", replicas=5)) == ""
    (stored,) = cluster.get(Job, "train")["spec"]["tasks"]
    assert (stored["name"], stored["minAvailable"], stored["maxRetry"]) == ("default0", 5, 3)
    assert cluster.get(Queue, "lab")["spec"]["reclaimable"] is True
    assert "cpu: cannot be changed" in apply(task(container(cpu=2), name=""))
    with pytest.raises(ApiError, match="has children"):
        cluster.delete(Queue, "dept")


@pytest.mark.skipif(not VOLCANO.exists(), reason="Volcano's examples are not beside the checkout")
def test_volcanos_invalid_examples_are_denied(cluster, webhooks):
    folder = VOLCANO / "examples" / "invalid_jobs"
    said = cluster.kubectl("create", "-f", str(folder), check=False).stderr
    assert "spec.policies: duplicate event 'PodFailed'" in said
    assert "spec.tasks: duplicate task name 'task-1'" in said
    assert "spec.minAvailable: 5 is more than the 4 replicas" in said
    assert cluster.list(Job) == []


def test_a_bad_request_is_refused_and_the_next_is_served(cluster, webhooks):
    def post(body):
        https = connection(cluster, webhooks.port)
        try:
            https.request("POST", "/jobs/validate", body)
            answer = https.getresponse()
            return answer.status, answer.read()
        finally:
            https.close()

    def review(manifest):
        request = {"uid": "1", "kind": {"kind": "Job"}, "operation": "CREATE", "object": manifest}
        return json.dumps({"request": request})

    deep = review({"spec": None}).replace("null", "[" * 100_000 + "]" * 100_000)
    for body in (b"", b"\xff", b"{}", b'{"request": 1}', deep):
        assert post(body)[0] == 400
    assert post(b" " * (MAX_BODY + 1))[0] == 413
    assert json.loads(post(review({"spec": 1}))[1])["response"]["allowed"] is False
    assert json.loads(post(review(job()))[1])["response"]["allowed"] is True


def test_replicas_share_a_certificate_and_stay_trusted_through_its_renewal(cluster, release):
    first, second = (CertificateRotator(cluster.client, NAMESPACE, NAME) for _ in range(2))
    ports = {first: release.port, second: free_port()}

    async def serve(keeper):
        app = application(lambda: None, lambda: None)
        async with serving(app, Address("127.0.0.1", ports[keeper]), keeper.tls):
            await asyncio.Event().wait()

    def presented(keeper):
        https = connection(cluster, ports[keeper])
        https.connect()
        with https.sock as sock:
            return sock.getpeercert()["serialNumber"]

    today = datetime.now(UTC)
    for keeper in ports:
        cluster.spawn(serve(keeper))
        cluster.call(keeper.reconcile(today - timedelta(days=300)))
    old = presented(first)
    assert presented(second) == old

    for keeper in ports:
        cluster.call(keeper.reconcile(today))
        assert presented(first) == presented(second) == old
    cluster.call(first.reconcile(today))
    assert presented(first) != presented(second) == old
    cluster.call(second.reconcile(today))
    assert (renewed := presented(first)) == presented(second)

    cluster.patch(Secret, NAME, {"data": {"tls.key": "bm9uc2Vuc2U="}}, NAMESPACE)
    cluster.call(first.reconcile(today))
    assert presented(first) not in (old, renewed)


def test_a_standby_replica_serves_the_webhooks(cluster):
    release = Release(cluster)
    leader = release.start_replica(free_port())
    eventually(lambda: leader.metric("lahar_leader") == 1)
    standby = release.start_replica()

    # The leader's own writes pass through it too.
    eventually(lambda: cluster.get(Queue, "default"))
    with pytest.raises(ApiError, match="queue 'gone' does not exist"):
        cluster.create(pod_group("g", queue="gone"))
    assert standby.metric("lahar_leader") == 0
