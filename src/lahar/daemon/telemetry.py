"""Serves the metrics of the process, with those of the scheduler and the controllers."""

import asyncio
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from lahar.api.core import Node
from lahar.api.writes import Decider
from lahar.daemon.configuration import Configuration
from lahar.daemon.node_usage import UsageFetcher
from lahar.daemon.term import LeaderTerm
from lahar.kube.cache import Cache
from lahar.kube.client import qualified
from lahar.kube.sender import Sender
from lahar.scheduler.engine import Scheduler
from lahar.web.gpu_seconds import GpuTally
from lahar.web.metrics import controller_metrics, exposition, family, scheduler_metrics

_RATIOS = (0.01, 0.1, 0.25, 0.5, 0.8, 0.95, 1.05, 1.25, 2, 4, 10, 100)


class Telemetry:
    """Series are made afresh for each scrape, so those of a deleted object go with it."""

    def __init__(self, configurations: Sequence[Configuration], usage: UsageFetcher) -> None:
        self.cache: Cache | None = None
        self.sender: Sender | None = None
        self.term: LeaderTerm | None = None
        self.configurations = list(configurations)
        self._usage = usage
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._cycles = self._latency("e2e", "How long a scheduling cycle takes.")
        self._jobs = self._latency("e2e_job", "From a job's creation to its start.", longest=25)
        self._actions = self._latency("action", "An action's part of a cycle.", "action")
        self._plugins = self._latency(
            "plugin", "A plugin's set-up for a cycle.", "plugin", "OnSession"
        )

        self._errors = Histogram(
            "lahar_run_time_prediction_ratio",
            "For each run that ended, its length divided by the length that was predicted.",
            buckets=_RATIOS,
            registry=self._registry,
        )
        self._outlasted = Counter(
            "lahar_run_time_predictions_outlasted",
            "Runs that lasted longer than was very likely. One in ten is expected to.",
            registry=self._registry,
        )
        self._idle = Counter(
            "lahar_held_idle_gpu_seconds",
            "Time for which holds kept free GPUs from jobs that waited for them.",
            registry=self._registry,
        )
        self._idle_since, self._idle_gpus = 0.0, 0
        self._gpu_tally: GpuTally | None = None

    def stepped(self, decider: Decider, seconds: float) -> None:
        if not isinstance(decider, Scheduler):
            return
        meter = decider.meter
        self._cycles.observe(seconds * 1000)
        rest = seconds - sum(meter.actions.values()) - sum(meter.plugins.values())
        for action, spent in {**meter.actions, "allocate": rest}.items():
            self._actions.labels(action).observe(spent * 1000)
        for plugin, spent in meter.plugins.items():
            self._plugins.labels(plugin, "OnSessionOpen").observe(spent * 1000)
        for wait in meter.job_waits:
            self._jobs.observe(wait * 1000)
        meter.clear()
        outcomes = decider.cluster.predictor.outcomes
        while outcomes:
            prediction, lasted = outcomes.popleft()
            self._errors.observe(lasted / prediction.median)
            self._outlasted.inc(lasted > prediction.at_most)
        self._count_idle(decider)
        if self._gpu_tally not in decider.cluster.tallies:  # each term has a new scheduler
            self._gpu_tally = GpuTally(decider.cluster)
            decider.cluster.add_tally(self._gpu_tally)

    def _count_idle(self, scheduler: Scheduler) -> None:
        since, self._idle_since = self._idle_since, time.monotonic()
        self._idle.inc(self._idle_gpus * (self._idle_since - since))
        self._idle_gpus = scheduler.idle_gpus()

    def _latency(self, name: str, meaning: str, *labels: str, longest: int = 15) -> Histogram:
        return Histogram(
            f"volcano_{name}_scheduling_latency_milliseconds",
            meaning,
            labels,
            buckets=[5 * 2.0**power for power in range(-3, longest)],
            registry=self._registry,
        )

    async def render(self) -> bytes:
        parts: list[Iterable[Metric]] = [self._registry.collect(), list(self._process_metrics())]
        # Dashboards sum over replicas, so only the leader reports queues and jobs.
        if (term := self.term) and term.leading:
            if scheduler := term.deciders.scheduler:
                await term.runner.call(partial(self._count_idle, scheduler))
                parts.append(scheduler_metrics(await term.runner.call(scheduler.stats)))
                if tally := self._gpu_tally:
                    parts.append(
                        [await term.runner.call(lambda: tally.seconds.metric(time.time()))]
                    )
            if controllers := term.deciders.controllers:
                parts.append(controller_metrics(await term.runner.call(controllers.stats)))
        else:
            self._idle_gpus = 0
        return await asyncio.to_thread(exposition, parts)

    def _process_metrics(self) -> Iterator[Metric]:
        term = self.term
        yield GaugeMetricFamily(
            "lahar_leader", "1 while this replica decides.", bool(term and term.leading)
        )
        yield family(
            "lahar_configuration_accepted",
            "0 while the latest configuration is bad, and so not in use.",
            ["component"],
            (([each.component], each.accepted) for each in self.configurations),
        )
        if term and (scheduler := term.deciders.scheduler):
            yield family(
                "lahar_plugin_skipped",
                "1 for each plugin of the configuration that is unknown, and so not in use.",
                ["plugin"],
                (([name], 1) for name in scheduler.config.skipped_plugins),
            )
        if self.cache and self._usage.source:
            yield from _usage_metrics(self._usage, self.cache.informers[Node].objects)
        if term:
            waiting = [(["urgent"], term.writer.urgent), (["trailing"], term.writer.trailing)]
            yield family("lahar_writes_waiting", "Writes not yet answered.", ["class"], waiting)
        if self.sender:
            yield family(
                "lahar_writes_total",
                "Writes, by how they ended.",
                ["verb", "outcome"],
                self.sender.outcomes.items(),
                CounterMetricFamily,
            )
        if self.cache:
            yield from _watch_metrics(self.cache)


def _usage_metrics(usage: UsageFetcher, nodes: Iterable[str]) -> Iterator[Metric]:
    meaning = "1 while the nodes' measured usage cannot be fetched."
    yield GaugeMetricFamily("lahar_node_usage_fetch_failing", meaning, bool(usage.failure))
    counts, now = {"fresh": 0, "stale": 0, "missing": 0}, time.time()
    for sample in map(usage.samples.get, nodes):
        counts["missing" if sample is None else "fresh" if sample.is_fresh(now) else "stale"] += 1
    series = (([state], count) for state, count in counts.items())
    yield family("lahar_node_usage_samples", "Nodes, by their last sample.", ["state"], series)


def _watch_metrics(cache: Cache) -> Iterator[Metric]:
    informers = [([qualified(kind.resource)], each) for kind, each in cache.informers.items()]
    labels = ["resource"]
    objects = ((name, len(each.objects)) for name, each in informers)
    yield family("lahar_objects", "Objects known.", labels, objects)
    failing = ((name, each.failing) for name, each in informers)
    yield family("lahar_watch_failing", "1 while changes cannot be seen.", labels, failing)
    lists = ((name, each.lists) for name, each in informers)
    yield family("lahar_lists_total", "Full lists made.", labels, lists, CounterMetricFamily)
