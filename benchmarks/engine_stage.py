"""A scheduler with no driver: objects go straight in, and every write is accepted."""

import gc
import itertools
import resource
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from lahar.api import keys
from lahar.api.core import Node, NodeStatus, PriorityClass
from lahar.api.meta import Object, ObjectMeta
from lahar.api.pod import Container, Pod, PodSpec, PodStatus, ResourceRequirements
from lahar.api.quantity import GPU, Quantity
from lahar.api.scheduling import PodGroup, PodGroupSpec, PodGroupStatus, Queue
from lahar.api.writes import Bind, Event, Write
from lahar.scheduler.engine import Scheduler
from lahar.scheduler.framework.config import DEFAULT_CONFIG, parse_config

PREEMPTING = DEFAULT_CONFIG.replace("allocate,", "allocate, preempt,")
NOW = 1_800_000_000.0
_CREATED = datetime.fromtimestamp(NOW, UTC)
_uids = itertools.count()


def _meta(name: str, namespace: str = "", **fields: object) -> ObjectMeta:
    uid = str(next(_uids))
    return replace(ObjectMeta(name, namespace, uid, "1", creation_timestamp=_CREATED), **fields)


def cluster(nodes: int, queues: int = 1) -> Iterator[Object]:
    """Nodes of 8 GPUs, queues q0, q1 and so on, and the priority class `high`."""
    size: dict[str, Quantity] = {"cpu": "128", "memory": "1Ti", "pods": "110", GPU: "8"}
    yield PriorityClass(_meta("high"), value=1000)
    yield from (Queue(_meta(f"q{index}")) for index in range(queues))
    for name in (f"n{index:05}" for index in range(nodes)):
        labels = {"kubernetes.io/hostname": name}
        yield Node(_meta(name, labels=labels), status=NodeStatus(size, size))


def gang(
    name: str,
    pods: int,
    request: dict[str, int],
    *,
    queue: int = 0,
    priority: str = "",
    limit: int = 0,
    on: Iterable[int] | None = None,
) -> list[Object]:
    """A PodGroup and its pods, which run already if `on` numbers their nodes."""

    def quantities(times: int) -> dict[str, Quantity]:
        return {k: f"{n * times}m" if k == "cpu" else str(n * times) for k, n in request.items()}

    group = PodGroup(
        _meta(name, "default", annotations={keys.TIME_LIMIT: f"{limit}s"} if limit else {}),
        PodGroupSpec(pods, {}, quantities(pods), f"q{queue}", priority),
        PodGroupStatus("Running", running=pods) if on else PodGroupStatus(),
    )
    container = Container("main", "train", ResourceRequirements(quantities(1)))
    spec = PodSpec((container,), scheduler_name="volcano", restart_policy="Never")
    nodes = (f"n{index:05}" for index in on) if on else itertools.repeat("")
    return [
        group,
        *(
            Pod(
                _meta(f"{name}-{index}", "default", annotations={keys.GROUP_NAME: name}),
                replace(spec, node_name=node),
                PodStatus("Running" if node else "Pending"),
            )
            for index, node in zip(range(pods), nodes, strict=False)
        ),
    ]


class Stage:
    def __init__(self, *objects: Iterable[Object], config: str = DEFAULT_CONFIG) -> None:
        """The cluster holds `objects`, and the scheduler has dealt with them."""
        self.scheduler = Scheduler(parse_config(config))
        self.counts: Counter[type[Write]] = Counter()
        self.binds: list[Bind] = []
        self.seconds_to_last: dict[type[Write], float] = {}
        """CPU seconds from the start of the last `submit` to its last write of each kind."""
        gc.disable()
        self.submit(itertools.chain(*objects))
        self.counts.clear()
        # As `lahar run` does once it has listed the cluster.
        gc.freeze()
        gc.set_threshold(50_000)
        gc.enable()

    def submit(self, objects: Iterable[Object]) -> float:
        """Show it `objects` and step until it is quiet. Returns the CPU seconds that took."""
        scheduler, started = self.scheduler, time.process_time()
        self.binds = []
        for obj in objects:
            scheduler.observe(obj, NOW)
        wake_at: float | None = NOW
        while wake_at is not None and wake_at <= NOW:
            writes, wake_at = scheduler.step(NOW)
            took = time.process_time() - started
            for write in writes:
                self.counts[type(write)] += 1
                self.seconds_to_last[type(write)] = took
                if type(write) is Bind:
                    self.binds.append(write)
                if type(write) is not Event:
                    scheduler.settle(write, None, NOW)
        return time.process_time() - started

    def expect(self, kind: type[Write], count: int) -> None:
        if self.counts[kind] != count:
            raise SystemExit(f"expected {count} of {kind.__name__}, got {self.counts[kind]}")


def resident_mib() -> float:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * resource.getpagesize() / 2**20
