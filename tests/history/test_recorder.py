"""`lahar record` on a real API server, with the chart's rights."""

import json
import re
import sqlite3
import time
from contextlib import closing, contextmanager
from datetime import datetime
from itertools import combinations

import pytest
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import delete, select, update

from lahar.api.meta import timestamp
from lahar.api.pod import Pod
from lahar.history import schema
from lahar.history.database import Database
from lahar.kube.informer import Informer
from tests.builders import config, job, node, pod, pod_group, priority_class, queue, workload
from tests.chart import CHART
from tests.history.recording import Recorder, gpu_hours, jobs, read, recorder_user, replay, runs
from tests.live import eventually
from tests.proxy import Proxy, expired_watch, refusal

HOUR_AGO = int(time.time()) - 3600


def start(cluster, name, **options):
    """A pod with one GPU that a scheduler has bound, and a kubelet has run for an hour."""
    cluster.create(pod(name, node="n", gpus=1, **options))
    status = {"phase": "Running", "startTime": timestamp(HOUR_AGO)}
    cluster.patch(Pod, name, {"status": status}, subresource="status")


def finish(cluster, name):
    """It ran for half an hour, and is deleted at once."""
    state = {"terminated": {"exitCode": 0, "finishedAt": timestamp(HOUR_AGO + 1800)}}
    container = {"name": "main", "image": "work", "imageID": "", "state": state}
    status = {"phase": "Succeeded", "containerStatuses": [container]}
    cluster.patch(Pod, name, {"status": status}, subresource="status")
    cluster.delete(Pod, name)


def come_and_go(cluster, *names):
    for name in names:
        start(cluster, name)
        finish(cluster, name)


def wait_for(database, **outcomes):
    def stored():
        found = [(each["pod"], each["outcome"]) for each in runs(database)]
        assert sorted(found) == sorted(outcomes.items())
        return True

    eventually(stored, 30)


@contextmanager
def outage(request, database):
    if database.startswith("sqlite"):
        with closing(sqlite3.connect(database.removeprefix("sqlite:///"))) as connection:
            connection.execute("BEGIN EXCLUSIVE")
            yield
    else:
        (server := request.getfixturevalue("postgres")).crash()
        try:
            yield
        finally:
            server.start()


def test_nothing_is_lost_or_counted_twice_and_what_is_missed_is_a_gap(
    cluster, any_database, request
):
    database, user, proxy = any_database, recorder_user(cluster), Proxy(cluster)
    prelude = "database._LOCK_SECONDS = 0.1; recorder.MOST_ROWS_WAITING = 5"

    def record():
        recorders.append(Recorder(cluster, database, user, server=proxy.server, prelude=prelude))
        return recorders[-1].wait_until_ready()

    recorders = []
    cluster.create(node("n", gpus=8))
    recorder = record()
    for name in ("a", "stays", "vanishes"):
        start(cluster, name)
    known = dict.fromkeys(("a", "stays", "vanishes"), "running")
    wait_for(database, **known)

    recorder.stop()  # by SIGKILL
    finish(cluster, "a")
    come_and_go(cluster, "b")
    recorder = record()
    wait_for(database, **(known := known | dict.fromkeys("ab", "succeeded")))

    with outage(request, database):
        come_and_go(cluster, "c")
        recorder.wait_for_log("Cannot store the history")
        assert recorder.metric("lahar_record_database_up") == 0
    wait_for(database, **(known := known | {"c": "succeeded"}))

    with outage(request, database):
        come_and_go(cluster, *"def")
        recorder.wait_for_log("rows wait for the database")
    wait_for(database, **(known := known | dict.fromkeys("def", "succeeded")))

    with Database(database) as restored:  # to a backup from before g
        with restored.reading() as connection:
            backup = connection.execute(select(schema.recording)).one()._asdict()
        come_and_go(cluster, "g")
        wait_for(database, **(known := known | {"g": "succeeded"}))
        with restored.writing() as connection:
            connection.execute(update(schema.recording).values(backup))
            for table in (schema.pods, schema.jobs):
                connection.execute(delete(table).where(table.c.name == "g"))
    wait_for(database, **known)
    assert read(database, "usage")["gaps"] == []

    # The watch breaks, and when it can be opened again the server has dropped its history.
    async def answer(request):
        if request.path != "/api/v1/pods" or not broken:
            return None
        if "watch" not in request.query:
            return broken.clear()
        return broken.pop() if len(broken) == 2 else refusal(503)

    broken, proxy.intercept = [None], answer
    eventually(lambda: proxy.watching("pods"))
    proxy.cut_watches("pods")
    cluster.delete(Pod, "vanishes", gracePeriodSeconds=0)
    come_and_go(cluster, "unseen")
    broken.append(expired_watch())
    wait_for(database, **(known := known | {"vanishes": "unknown"}))
    assert len(read(database, "usage")["gaps"]) == recorder.metric("lahar_record_gaps_total") == 1

    # It is killed, and stays down for longer than the server keeps its history.
    async def expire(request):
        return refusal(410) if "resourceVersionMatch" in request.query else None

    recorder.stop()
    cluster.delete(Pod, "stays", gracePeriodSeconds=0)
    start(cluster, "new")
    proxy.intercept = expire
    recorder = record()
    wait_for(database, **known | {"stays": "unknown", "new": "running"})

    assert recorder.stop(grace=20) == 0
    assert len(read(database, "usage")["gaps"]) == 2
    assert [run["gpuHours"] for run in runs(database) if run["outcome"] == "succeeded"] == [0.5] * 7
    states = {name: each["state"] for name, each in jobs(database).items()}
    assert states == dict.fromkeys("abcdefg", "completed") | {
        "stays": "unknown",
        "vanishes": "unknown",
        "new": "running",
    }
    assert proxy.writes == []
    if password := re.search(r"//\w+:(\w+)@", database):
        assert password[1] not in "".join(each.output() for each in recorders)


def test_pods_find_their_jobs_under_any_scheduler(cluster, database):
    def owned(manifest, kind, name, uid, api_version="kubeflow.org/v1"):
        owner = {"apiVersion": api_version, "kind": kind, "name": name, "uid": uid}
        manifest["metadata"]["ownerReferences"] = [owner | {"controller": True}]
        return manifest

    flags = ("--user-label=example.com/owner", "--model-label=example.com/card", "--keep=10m")
    start(cluster, "too-old")
    cluster.patch(Pod, "too-old", {"metadata": {"finalizers": ["example.com/kept"]}})
    finish(cluster, "too-old")
    recorder = Recorder(cluster, database, recorder_user(cluster), *flags)
    cluster.create(node("n", gpus=8, labels={"example.com/card": "L4"}))
    labels = {"example.com/owner": "bo", "kueue.x-k8s.io/queue-name": "local"}
    sweep = cluster.call(cluster.client.create(workload("Job", "sweep", gpus=1, labels=labels)))
    broken = job("broken", gpus=1)
    broken["spec"]["tasks"][0]["template"]["spec"]["containers"][0]["resources"] = {
        "limits": {"cpu": "-1"}
    }
    cluster.create(broken, job("unadmitted", pods=3, gpus=8))
    cluster.configure(config("enqueue, allocate"))
    recorder.wait_until_ready()
    for actions in ("enqueue, alocate", "allocate"):  # the typo must not spoil the replay
        cluster.configure(config(actions))

    of_sweep = ("Job", "sweep", sweep["metadata"]["uid"], "batch/v1")
    cluster.create(owned(pod("sweep-x", node="n", gpus=1, schedulerName="kueue"), *of_sweep))
    cluster.create(owned(pod("w-0", node="n", gpus=2, group="pg"), "PyTorchJob", "bert", "1"))
    time.sleep(0.2)  # so that the pod is seen well before its group
    cluster.create(owned(pod_group("pg", queue="nlp"), "PyTorchJob", "bert", "1"))
    start(cluster, "victim")
    # As Volcano evicted before it knew the condition DisruptionTarget.
    ready = {"type": "Ready", "status": "False", "reason": "Evict"}
    for condition in (ready, ready | {"reason": "ContainersNotReady"}):
        cluster.patch(Pod, "victim", {"status": {"conditions": [condition]}}, subresource="status")
    cluster.delete(Pod, "victim", gracePeriodSeconds=0)

    wait_for(database, **{"sweep-x": "running", "w-0": "running", "victim": "evicted"})
    fields = ("kind", "queue", "user", "gpus", "models", "state")
    assert {name: tuple(map(row.get, fields)) for name, row in jobs(database).items()} == {
        "sweep": ("Job.batch", "local", "bo", 1, "L4", "running"),
        "bert": ("PyTorchJob", "nlp", "default", 2, "L4", "running"),
        "victim": ("Pod", "default", "default", 1, "L4", "failed"),
        "unadmitted": ("Job", "default", "default", 24, "", "waiting"),
        "broken": ("Job", "default", "default", 0, "", "waiting"),
    }
    assert set(replay(database)["jobs"]) >= {"sweep", "bert", "unadmitted"}


def test_the_round_trip_keeps_the_usage_and_the_order_of_starts(cluster, database):
    recorder = Recorder(cluster, database, recorder_user(cluster))
    cluster.create(queue("q"), [priority_class(f"priority-{value}", value) for value in range(3)])
    cluster.start_kubelet()
    scheduler = cluster.run_lahar("--no-validate")
    bound_at = {}

    def note(obj, gone):
        if obj.spec.node_name:
            bound_at.setdefault(obj.metadata.name.partition("-")[0], time.monotonic())

    cluster.spawn(Informer(cluster.client, Pod, note).run())
    recorder.wait_until_ready()
    for index in range(200):
        pods = 2 if index % 5 == 0 else 1
        size = {"pods": pods, "gpus": 2 // pods, "run_for": 1 + (index % 7 == 0)}
        cluster.create(job(f"j{index}", queue="q", priority=index % 3, **size))
    time.sleep(1)  # times are whole seconds, and the node must be seen to come after the jobs
    cluster.create(node("n", gpus=100, labels={"nvidia.com/gpu.product": "H100"}))
    eventually(lambda: time.sleep(0.5) or len(jobs(database, "--state=completed")) == 200, 120)

    def gpu_seconds(manifest):
        status, container = manifest["status"], manifest["spec"]["containers"][0]
        times = (
            status["startTime"],
            status["containerStatuses"][0]["state"]["terminated"]["finishedAt"],
        )
        first, last = (datetime.fromisoformat(each).timestamp() for each in times)
        return (last - first) * int(container["resources"]["limits"]["nvidia.com/gpu"])

    used = sum(map(gpu_seconds, cluster.list(Pod)))
    assert gpu_hours(database, "queue,model") == {"q/H100": pytest.approx(used / 3600, abs=1e-6)}
    replayed = replay(database)
    assert replayed["summary"]["gpuHours"] == pytest.approx(used / 3600, abs=0.001)
    starts = {name: each["started"] for name, each in replayed["jobs"].items()}
    # Binds are sent many at a time, so only those that lie apart have a real order.
    ordered = [(a, b) for a, b in combinations(bound_at, 2) if bound_at[b] - bound_at[a] > 0.5]
    assert [(a, b) for a, b in ordered if starts[a] > starts[b]] == []
    assert sum(starts[a] < starts[b] for a, b in ordered) > 200 * 199 / 4

    assert recorder.metric("lahar_gpu_seconds_total") >= used
    assert scheduler.metric("lahar_gpu_seconds_total", queue="q", model="H100") >= used / 2
    exported = text_string_to_metric_families(scheduler.fetch("/metrics") + recorder.samples()[0])
    assert_dashboard_reads_only(exported)


def assert_dashboard_reads_only(families):
    labels = {}
    for family in families:
        labels.setdefault(family.name + "_total" * (family.type == "counter"), None)
        labels |= {sample.name: set(sample.labels) for sample in family.samples}
    panels = json.loads((CHART / "dashboard.json").read_text())["panels"]
    for query in (target["expr"] for panel in panels for target in panel["targets"]):
        names = re.findall(r"\b(?:lahar|volcano)_\w+", query)
        assert names
        assert set(names) <= labels.keys(), query
        grouped = {each for by in re.findall(r"by \((.*?)\)", query) for each in by.split(", ")}
        if labels[names[0]] is not None:
            assert grouped - {"job"} <= labels[names[0]], query
