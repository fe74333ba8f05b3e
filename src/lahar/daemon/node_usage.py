"""Keeps the nodes' measured usage current, for the plugins that read it.

The scheduler never waits for the source. When it fails, the last samples stay until they are stale.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress

from lahar.api.errors import InputError
from lahar.api.meta import Manifest
from lahar.api.node_usage import LOAD, Sample, format_load
from lahar.daemon.metrics_sources import SourceError, fetch_usage
from lahar.kube.client import Client
from lahar.scheduler.framework.config import parse_config
from lahar.scheduler.framework.metrics_source import MetricsSource

log = logging.getLogger(__name__)

_TIMEOUT = 30.0
_TIMEOUT_ONCE = 3.0


class UsageFetcher:
    def __init__(self, client: Client, changed: Callable[[], Awaitable[None]]) -> None:
        self.source: MetricsSource | None = None
        """None while no plugin reads usage."""
        self.samples: dict[str, Sample] = {}
        self.failure = ""
        """Why the last fetch failed, if it did."""
        self._client = client
        self._changed = changed
        self._fetching: asyncio.Task[None] | None = None
        self._matches = True

    def follow(self, scheduler_conf: str, tasks: asyncio.TaskGroup) -> None:
        """Fetch from the source that this configuration names, if any, from now on."""
        source = _source_in(scheduler_conf)
        if source != self.source:
            self.stop()
            self.source, self.failure = source, ""
            if source:
                self._fetching = tasks.create_task(self._keep_fetching(source))

    def check_names(self, nodes: Collection[str]) -> None:
        """After a fetch, warn if the source knows none of these nodes; once until it does."""
        matches = not nodes or any(name in nodes for name in self.samples)
        if self._matches and not matches:
            example = next(iter(self.samples), None)
            log.warning(
                "No node's usage is known: the metrics source has %s",
                "no samples" if example is None else f"other names, such as {example[:80]!r}",
            )
        self._matches = matches

    def stop(self) -> None:
        if self._fetching:
            self._fetching.cancel()

    async def _keep_fetching(self, source: MetricsSource) -> None:
        if not source.is_set:
            self._fail("the configuration has no metrics.address")
            return
        while True:
            try:
                self.samples = await fetch_usage(source, self._client, _TIMEOUT)
            except SourceError as error:
                self._fail(str(error))
            else:
                if self.failure:
                    log.info("The nodes' usage is known again")
                self.failure = ""
                await self._changed()
            await asyncio.sleep(source.interval)

    def _fail(self, cause: str) -> None:
        if cause != self.failure:
            log.warning("Cannot fetch the nodes' usage, and scheduling goes on: %s", cause)
        self.failure = cause


async def fetch_once(client: Client, scheduler_conf: str, warnings: list[str]) -> dict[str, Sample]:
    """The nodes' usage, if the configuration reads it and its source answers quickly."""
    source = _source_in(scheduler_conf)
    try:
        return await fetch_usage(source, client, _TIMEOUT_ONCE) if source and source.is_set else {}
    except SourceError as error:
        warnings.append(f"the nodes' measured usage is left out: {error}")
        return {}


def annotate(node: Manifest, samples: Mapping[str, Sample]) -> None:
    """Give a Node the annotation from which a simulation reads its load, if that is known."""
    metadata = node["metadata"]
    sample = samples.get(metadata["name"])
    if sample and sample.is_fresh(time.time()):
        metadata["annotations"] = metadata.get("annotations", {}) | {LOAD: format_load(sample)}


def _source_in(scheduler_conf: str) -> MetricsSource | None:
    with suppress(InputError):  # whoever reads the configuration reports that
        return parse_config(scheduler_conf, skip_unknown_plugins=True).metrics
    return None
