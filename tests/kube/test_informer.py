"""An informer ends up with what the server has, whatever happens to its watch."""

import asyncio

import pytest

from lahar.api.core import ConfigMap
from lahar.api.meta import Object
from lahar.api.scheduling import PodGroup
from lahar.kube.cache import Cache
from lahar.kube.client import connect
from lahar.kube.informer import Informer
from lahar.scheduler.engine import Scheduler
from tests.builders import manifest, pod_group
from tests.live import eventually
from tests.proxy import Proxy, expired_watch, refusal


def config_map(name, **data):
    return manifest("v1", "ConfigMap", name, data=data)


class Watcher:
    def __init__(self, cluster, kind=ConfigMap, **options):
        self.proxy = Proxy(cluster, admin=True)
        self.changes = []
        self.malformed = []
        cluster.spawn(self._run(kind, options))
        eventually(lambda: self.proxy.watching(kind.resource.plural))

    async def _run(self, kind, options):
        async with connect(self.proxy.kubeconfig) as client:
            self.informer = Informer(
                client,
                kind,
                lambda obj, gone: self.changes.append((obj.metadata.name, gone)),
                lambda ref, cause: self.malformed.append((ref.name, cause)),
                namespace="default",
                **options,
            )
            await self.informer.run()


def test_lost_history_is_made_up_for_by_a_list(bare_cluster):
    bare_cluster.create(config_map("changed"), config_map("deleted"), config_map("same"))
    watcher = Watcher(bare_cluster)
    watcher.changes.clear()
    watcher.proxy.stall_watches("configmaps")
    bare_cluster.patch(ConfigMap, "changed", {"data": {"a": "b"}})
    bare_cluster.delete(ConfigMap, "deleted")
    bare_cluster.create(config_map("new"))

    async def expire_once(request):
        watcher.proxy.intercept = None
        return expired_watch()

    watcher.proxy.intercept = expire_once
    watcher.proxy.cut_watches("configmaps")

    eventually(lambda: watcher.informer.lists == 2)
    assert watcher.changes == [("changed", False), ("new", False), ("deleted", True)]


@pytest.mark.slow
def test_a_list_that_expires_between_pages_leaves_no_deleted_object(bare_cluster, monkeypatch):
    monkeypatch.setattr("lahar.kube.client._PAGE_SIZE", 1)
    watcher = Watcher(bare_cluster)
    watcher.proxy.stall_watches("configmaps")
    bare_cluster.create(config_map("a"), config_map("b"))

    async def expire(request):
        if "continue" in request.query:
            await bare_cluster.client.delete(ConfigMap.resource, "default", "a")
            watcher.proxy.intercept = None
            return refusal(410)
        return expired_watch() if "watch" in request.query else None

    watcher.proxy.intercept = expire
    watcher.proxy.cut_watches("configmaps")

    eventually(lambda: watcher.informer.lists == 2)
    assert watcher.changes == [("a", False), ("b", False), ("a", True)]


def test_a_silent_stall_is_noticed_and_loses_nothing(bare_cluster):
    watcher = Watcher(bare_cluster, watch_seconds=1)
    watcher.proxy.stall_watches("configmaps")

    bare_cluster.create(config_map("new"))

    assert eventually(lambda: watcher.changes) == [("new", False)]
    assert watcher.informer.lists == 1


def test_catching_up_gets_past_a_stalled_watch(bare_cluster):
    watcher = Watcher(bare_cluster, watch_seconds=600)
    watcher.proxy.stall_watches("configmaps")
    bare_cluster.create(config_map("new"))

    bare_cluster.call(asyncio.wait_for(watcher.informer.catch_up(), 30))

    assert watcher.changes == [("new", False)]


def test_catching_up_is_patient_with_a_slow_connection(bare_cluster, caplog):
    watcher, attempts = Watcher(bare_cluster), []

    async def slow(request):
        if request.query.get("timeoutSeconds") == "1":
            attempts.append(request)
            await asyncio.sleep(2.5)

    watcher.proxy.intercept = slow
    bare_cluster.call(asyncio.wait_for(watcher.informer.catch_up(), 30))

    assert len(attempts) == 1
    assert "Cannot watch" not in caplog.text


def test_kinds_catch_up_on_only_a_few_new_connections_at_a_time(cluster):
    proxy, opening, crowds = Proxy(cluster, admin=True), set(), []

    async def count(request):
        if request.query.get("timeoutSeconds") == "1":
            opening.add(request.path)
            crowds.append(len(opening))
            await asyncio.sleep(0.1)
            opening.remove(request.path)

    async def take_over():
        async with connect(proxy.kubeconfig) as client, asyncio.TaskGroup() as tasks:
            cache = Cache(client, Scheduler.watches)
            running = tasks.create_task(cache.run())
            await cache.wait_for_sync()
            await cache.catch_up()
            running.cancel()

    proxy.intercept = count
    cluster.call(take_over())

    assert len(crowds) >= len(Scheduler.watches) > 4 >= max(crowds)


def test_a_passing_404_forgets_nothing(bare_cluster):
    bare_cluster.create(config_map("kept"))
    watcher = Watcher(bare_cluster)
    answered = []

    async def not_found(request):
        answered.append(request)
        return refusal(404)

    watcher.proxy.intercept = not_found
    watcher.proxy.cut_watches("configmaps")
    eventually(lambda: answered and not watcher.informer.failing)

    assert watcher.changes == [("kept", False)]


class Switches(Object, frozen=True):
    """Stands for any kind whose schema on the server is looser than ours."""

    resource = ConfigMap.resource
    data: dict[int, str] = {}


def test_an_object_that_cannot_be_decoded_affects_only_itself(bare_cluster):
    bare_cluster.create(config_map("bad-at-first", word="x"), config_map("good"))
    watcher = Watcher(bare_cluster, Switches)

    bare_cluster.patch(ConfigMap, "good", {"data": {"word": "x"}})
    bare_cluster.patch(ConfigMap, "bad-at-first", {"data": None})
    bare_cluster.delete(ConfigMap, "good")

    eventually(lambda: len(watcher.changes) == 3)
    assert watcher.changes == [("good", False), ("bad-at-first", False), ("good", True)]
    assert [name for name, _ in watcher.malformed] == ["bad-at-first", "good"]
    assert "$.data" in watcher.malformed[0][1]


def test_an_object_larger_than_any_buffer_arrives_whole(cluster):
    watcher = Watcher(cluster, PodGroup)
    roles = {f"role-{index}": 1 for index in range(20_000)}

    cluster.create(pod_group("wide", minTaskMember=roles))

    eventually(lambda: watcher.changes)
    assert watcher.informer.objects["default/wide"].spec.min_task_member == roles
