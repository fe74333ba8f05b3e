"""What users send cannot stop `lahar run`, and their secrets do not come back out of it."""

import base64
import json

from lahar.api.batch import Job
from lahar.api.core import Secret
from lahar.api.scheduling import PodGroup
from lahar.kube.client import path_of
from tests.builders import job, nodes
from tests.live import EVENTS, eventually
from tests.proxy import Proxy, refusal


def create_nested(cluster, name, depth):
    manifest = job(name, cpu=1, extra="NESTED")
    text = json.dumps(manifest).replace('"NESTED"', "[" * depth + "]" * depth)
    path = path_of(Job.resource, "default")
    cluster.kubectl("create", f"--raw={path}", "-f", "-", stdin=text)


def test_a_deeply_nested_object_stops_neither_a_list_nor_a_watch(cluster):
    cluster.create(nodes(1))
    create_nested(cluster, "listed", 3000)
    cluster.run_lahar()

    for depth in (600, 3000):
        create_nested(cluster, f"watched-{depth}", depth)
    cluster.create(job("fine", cpu=1))

    cluster.wait_until_bound("fine")
    for name in ("listed", "watched-600", "watched-3000"):
        eventually(lambda name=name: "limit of 100 levels" in str(cluster.events(name)))


def test_secrets_reach_no_log_event_status_or_metric(cluster):
    proxy = Proxy(cluster)

    async def quote_the_pod(request):
        if request.path.endswith("/pods") and "quoted-w-0" in (body := await request.text()):
            return refusal(403, f"a policy denies {body}")
        return None

    def with_env(name, **plugins):
        manifest = job(name, cpu=1, spec={"plugins": plugins})
        [container] = manifest["spec"]["tasks"][0]["template"]["spec"]["containers"]
        container["env"] = [{"name": "KEY", "value": 'hunter2 "env"'}]
        return manifest

    proxy.intercept = quote_the_pod
    bad = {
        "quoted": with_env("quoted"),
        "misspelt": with_env("misspelt", ssh=["--ssh-privat-key=hunter2-flag"]),
        "stray": with_env("stray", ssh=["--ssh-private-key", "a", "hunter2-word"]),
        "no-number": with_env("no-number", pytorch=["--port=hunter2-port"]),
    }
    given = with_env("given", ssh=["--ssh-private-key=hunter2-key", "--ssh-public-key=b"])
    cluster.create(nodes(1), *bad.values(), given, with_env("made", ssh=[]))

    lahar = cluster.run_lahar("-v=4", kubeconfig=proxy.kubeconfig)

    cluster.wait_until_bound("given")
    cluster.wait_until_bound("made")
    for name in bad:
        eventually(lambda name=name: "Warning" in {each["type"] for each in cluster.events(name)})
    statuses = [each.get("status") for kind in (Job, PodGroup) for each in cluster.list(kind)]
    told = lahar.output() + lahar.fetch("/metrics") + str([cluster.list(EVENTS), statuses])
    keys = [each["data"]["id_rsa"] for each in cluster.list(Secret, "default")]
    made = max((base64.b64decode(key).decode() for key in keys), key=len).splitlines()[2]
    assert "a policy denies" in told
    for secret in ("hunter2", cluster.lahar_user["token"], made, *keys):
        assert secret not in told
