"""Small clusters on which a careless figure misleads. Queue b reclaims from queue a."""

from tests.builders import amounts, config, job, node, nodes, pod, queue

_PLUGINS = "priority gang conformance predicates capacity"
PLAIN = config("enqueue, allocate, backfill", _PLUGINS)
RECLAIM = config("enqueue, allocate, reclaim, backfill", _PLUGINS)
GANG_RECLAIM = config("enqueue, allocate, reclaim, backfill", _PLUGINS.replace(" gang", ""))


def _cluster(a, b):
    shares = [queue(name, deserved=amounts(gpus=gpus)) for name, gpus in (("a", a), ("b", b))]
    return [nodes((a + b) // 8, gpus=8), shares]


def _dumped(name, day, node=None):
    stamp = f"2026-01-0{day}T00:00:00Z"
    status = {"phase": "Running", "startTime": stamp} if node else {"phase": "Pending"}
    made = pod(name, gpus=8, node=node, status=status)
    made["metadata"] |= {"uid": name, "creationTimestamp": stamp}
    return made


STARVE = [
    _cluster(8, 8),
    job("a-serve", pods=2, minimum=1, gpus=8, queue="a"),
    job("b-first", run_for="1h", queue="b"),
    [job(name, gpus=8, run_for="2h", queue="b", at="1h") for name in ("b-train", "b-train2")],
]
REQUEUE = [
    _cluster(0, 16),
    job("victim", pods=2, gpus=8, run_for="4h", queue="a"),
    job("owner", pods=2, gpus=8, run_for="20h", queue="b", at="3h"),
]
RESTART = [
    _cluster(24, 8),
    job(
        "train",
        pods=4,
        minimum=3,
        gpus=8,
        run_for="10h",
        queue="a",
        policies=[{"event": "PodEvicted", "action": "RestartJob"}],
    ),
    job("owner", gpus=8, run_for="1h", queue="b", at="5h"),
]
BARE = [
    _cluster(8, 8),
    [pod(name, gpus=8, run_for="10h", queue="a") for name in ("p1", "p2")],
    job("owner", gpus=8, run_for="20h", queue="b", at="2h"),
]
SNAPSHOT = [
    nodes(2, gpus=8),
    [_dumped("old", 1, "n1"), _dumped("recent", 4, "n2"), _dumped("stuck", 2)],
    node("n3", gpus=8, at="30m"),
]
