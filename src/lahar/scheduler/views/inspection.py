"""The questions that reports, the live page and commands may ask of a scheduler."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from lahar.api import batch
from lahar.api.core import PriorityClass, Taint
from lahar.api.reservation import Reservation
from lahar.api.taints import HARD_EFFECTS
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import Assignment, Task
from lahar.scheduler.binding.nominations import Awaiting
from lahar.scheduler.cycle.job_sync import HOPELESS
from lahar.scheduler.cycle.loop import Cycle
from lahar.scheduler.framework.wait import Cause
from lahar.scheduler.holds.table import MOST_HOLDS
from lahar.scheduler.rules.node_rules import selected, untolerated
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.session import STUCK_AFTER
from lahar.scheduler.views.diagnosis import Detail, Diagnoses, Diagnosis
from lahar.scheduler.views.estimate import NoEstimate
from lahar.scheduler.views.fair_share import ShareRow, share_rows
from lahar.scheduler.views.forecast import DEPTH, Forecast
from lahar.scheduler.views.idle_gpus import Idleness, idle_gpus
from lahar.scheduler.views.node_rows import NodeRow, Unit, node_rows
from lahar.scheduler.views.node_verdicts import NodeVerdict, node_verdicts
from lahar.scheduler.views.occupancy import gpus_by_node
from lahar.scheduler.views.queue_rows import QueueRow, queue_rows
from lahar.scheduler.views.racks import racks
from lahar.scheduler.views.turns import runs, turns

__all__ = ["STUCK_AFTER", "Cause", "Demand", "Inspection", "QueueAmounts"]


class QueueAmounts(NamedTuple):
    """One queue with its descendants. Quotas are empty if no plugin enforces them."""

    allocated: Mapping[str, float] = {}
    deserved: Mapping[str, float] = {}
    guarantee: Mapping[str, float] = {}
    capability: Mapping[str, float] = {}


class Alike(NamedTuple):
    """Waiting jobs that have one reason."""

    identity: Hashable
    jobs: Sequence[Job]
    summary: Hashable
    """Changes when their reason does, but not with every amount in it."""


class Inspection:
    """No method changes a decision. What they return must not be changed either."""

    def __init__(
        self, cycle: Cycle, forecast: Forecast, now: float, *, dry_run: bool = False
    ) -> None:
        """In a `dry_run`, the pods that the scheduler has bound are only about to start."""
        self.now = now
        self._dry_run = dry_run
        self._cycle = cycle
        self._forecast = forecast
        self._session = cycle.session
        self._cluster = cycle.session.cluster
        self._diagnoses = Diagnoses(cycle, forecast, now)

    def jobs(self) -> Collection[Job]:
        return self._cluster.jobs.values()

    def volcano_jobs(self) -> Mapping[str, batch.Job]:
        """By key, also those that have no PodGroup."""
        return self._cluster.stored(batch.Job)

    def pending_jobs(self) -> Collection[Job]:
        return self._cycle.pending.places.keys()

    def pod_count(self) -> int:
        return len(self._cluster.tasks)

    def turns(self, most: int | None = None) -> list[Job]:
        """The first of the waiting jobs, or all, in the order of their turns."""
        return turns(self._cycle, most)

    def waiting_alike(self) -> Iterator[Alike]:
        """All jobs with pods that wait, for a node or for what must precede their binds."""
        free, totals = self._cluster.nodes.free, dict[str, int]()
        for each in self._cycle.pending.classes.values():
            summary = each.reason and each.reason.summary
            # A job that holds block is not attempted again when its room comes free.
            if each.amounts and each.reason and each.reason.cause is Cause.HELD:
                totals |= {key: int(free[key].sum()) for key in each.amounts.keys() - totals.keys()}
                summary = summary, all(n <= totals[key] for key, n in each.amounts.items())
            yield Alike(each, each.jobs, summary)
        for job in self._cycle.prebinder.by_job:
            if job not in self._cycle.pending.places:
                yield Alike(job, [job], self._cycle.prebinder.reason(job))

    def unit(self) -> Unit:
        """What best measures this cluster's nodes."""
        return "GPU" if gpus_by_node(self._cluster, self._session.policy)[1].any() else "CPU"

    def node_rows(self, unit: Unit, most_planned: int = MOST_HOLDS) -> Iterator[NodeRow]:
        return node_rows(self._cycle, unit, self.is_starting, most_planned, self.now)

    def node_labels(self, name: str) -> Mapping[str, str]:
        node = self._cluster.nodes.objects[self._cluster.nodes.row_of[name]]
        return node.metadata.labels if node else {}

    def rack_grouping(self) -> str:
        return racks(self._cluster, self._session.policy).grouping

    def idle_gpus(self) -> dict[Idleness, int]:
        return idle_gpus(self._cycle, self.now)

    def queue_rows(self) -> Iterator[QueueRow]:
        return queue_rows(self._cycle)

    def reservations(self) -> Collection[Reservation]:
        return self._cluster.stored(Reservation).values()

    def share_rows(self) -> Iterator[ShareRow]:
        return share_rows(self._cycle)

    def job(self, key: str) -> Job | None:
        """By the key of its PodGroup."""
        return self._cluster.jobs.get(key)

    def task(self, key: str) -> Task | None:
        """By the key of its pod."""
        return self._cluster.tasks.get(key)

    def node_name(self, row: int) -> str:
        return self._cluster.nodes.names[row]

    def priority_classes(self) -> Collection[PriorityClass]:
        return self._cluster.stored(PriorityClass).values()

    def queues(self) -> Iterator[tuple[str, QueueAmounts]]:
        """Every queue but the root, by name."""
        shares, queues = next(iter(self._session.policy.shares), None), self._cluster.queues
        for name, queue in queues.by_name.items():
            if queue is not queues.root:
                quotas = (
                    (shares.deserved(queue), queue.guarantee, queue.capability) if shares else ()
                )
                yield name, QueueAmounts(queue.allocated, *quotas)

    def diagnosis(self, job: Job, detail: Detail = Detail.USUAL) -> Diagnosis | None:
        """Why the job waits, if it does, with its estimated start as last worked out."""
        return self._diagnoses.of(job, detail)

    def why_no_estimate(self, job: Job, cause: Cause) -> NoEstimate:
        return "stopped" if cause in (*HOPELESS, Cause.PODS) else self._forecast.why_none(job)

    def update_estimates(self, depth: int = DEPTH) -> None:
        """Estimate the start of the `depth` jobs that will start first. This can take seconds."""
        self._forecast.bring_up_to_date(self.now, depth)

    def demand(self, job: Job) -> Demand | None:
        """The pods that the job must place together next."""
        return next(self._session.iter_demands(job), None)

    def has_started(self, job: Job) -> bool:
        """Whether its gang is placed."""
        return self._session.policy.started(job)

    def runs(self, job: Job) -> bool:
        return runs(job, self._session.policy)

    def is_starting(self, task: Task) -> bool:
        """Whether a pod that has a place on a node has yet to be bound to it."""
        return task.planned if self._dry_run else not task.confirmed

    def terminating_pods(self) -> set[str]:
        """The keys of the pods that are evicted or deleted, and still on their nodes."""
        return {task.key for task in self._cluster.leaving}

    def awaits_victims(self, job: Job) -> bool:
        """Whether the job is nominated for nodes on which pods are terminating."""
        nomination = self._cycle.nominations.by_job.get(job)
        return nomination is not None and nomination.awaiting is Awaiting.VICTIMS

    def victims_of(self, job: Job) -> list[str]:
        """The pods that this scheduler evicted for it, or else those that leave its nodes."""
        if not self.awaits_victims(job):
            return []
        rows = set(self._cycle.nominations.by_job[job].rows.values())
        leaving = (task.key for task in self._cluster.leaving if task.row in rows)
        return sorted(job.victims or leaving)

    def nodes_awaiting_pods(self, job: Job) -> list[str]:
        """The nodes on which room is kept for pods that its controller has yet to create."""
        nomination = self._cycle.nominations.by_job.get(job)
        if nomination is None or nomination.awaiting is not Awaiting.PODS:
            return []
        return [self.node_name(row) for row in nomination.rows.values()]

    def holds(self) -> Iterator[tuple[Job, list[Assignment]]]:
        """Each job that holds room, with the nodes that its pods would go to."""
        return ((job, hold.assignments) for job, hold in self._cycle.holds.plans.items())

    def preemptors(self) -> Iterator[tuple[Job, list[Assignment]]]:
        """Each job that awaits its victims, with the nodes that its pods will go to."""
        for job, nomination in self._cycle.nominations.by_job.items():
            if nomination.awaiting is Awaiting.VICTIMS:
                yield job, [room.assignment for room in nomination.kept]

    def untolerated_taints(self, demand: Demand) -> Counter[tuple[Taint, ...]]:
        """For each set of taints, how many of the nodes that its pods select it keeps them off."""
        nodes = self._cluster.nodes
        counts: Counter[tuple[Taint, ...]] = Counter()
        for shape in dict.fromkeys(pod_set[0].shape for pod_set in demand.pod_sets):
            by_code = untolerated(nodes, shape.node_rules, HARD_EFFECTS)
            codes = nodes.taints.codes[selected(nodes, shape.node_rules)].tolist()
            counts.update(tuple(by_code[code]) for code in codes if by_code[code])
        return counts

    def node_verdicts(self, pod_keys: Collection[str]) -> dict[str, dict[str, NodeVerdict]]:
        """What the filters say of each of these pods on each node. It needs no step first."""
        self._cycle.read_structure(self.now)
        self._session.refresh(self.now)
        return node_verdicts(self._session, [self._cluster.tasks[key] for key in pod_keys])
