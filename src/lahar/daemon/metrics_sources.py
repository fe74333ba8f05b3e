"""Fetches all nodes' measured usage, from Prometheus, the custom metrics API or Elasticsearch."""

import asyncio
import math
import time
from base64 import b64encode
from datetime import datetime
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import quote

import aiohttp
import msgspec

from lahar.api.errors import InputError
from lahar.api.meta import Model, seconds
from lahar.api.node_usage import Sample
from lahar.api.quantity import Quantity, parse_quantity
from lahar.kube.client import Client
from lahar.kube.transport import ApiError
from lahar.scheduler.framework.metrics_source import MetricsSource, SourceType

T = TypeVar("T")
Readings = dict[str, tuple[float, float]]
"""By node name, the used part of one resource, and when that was measured."""

_LARGEST_ANSWER = 64 << 20
_MOST_NODES = 65_000
"""Elasticsearch gives at most 65,536 buckets by default."""
# `rate` would take a node that has just joined to have been busy for the rest of the period.
_CPU_QUERY = (
    '1 - avg by (instance) (deriv(node_cpu_seconds_total{{mode="idle"}}[{period}s])'
    ' and resets(node_cpu_seconds_total{{mode="idle"}}[{period}s]) == 0'
    ' and node_cpu_seconds_total{{mode="idle"}})'
)
_MEMORY_QUERY = (
    "max by (instance) (1 - avg_over_time(node_memory_MemAvailable_bytes[{period}s]) "
    "/ node_memory_MemTotal_bytes)"
)


class SourceError(Exception):
    """The source gave no usable answer. The message holds no credentials."""


class _Series(msgspec.Struct):
    metric: dict[str, str]
    value: tuple[float, str]


class _Vector(msgspec.Struct):
    result: list[_Series]


class _PrometheusAnswer(msgspec.Struct):
    data: _Vector


class _Named(msgspec.Struct):
    name: str


class _MetricValue(Model, frozen=True):
    described_object: _Named
    value: Quantity
    timestamp: datetime | None = None


class _MetricValues(msgspec.Struct):
    items: list[_MetricValue] | None = None


class _Value(msgspec.Struct):
    value: float | None = None


class _Bucket(msgspec.Struct):
    key: str
    cpu: _Value
    memory: _Value
    latest: _Value


class _Buckets(msgspec.Struct):
    buckets: list[_Bucket]


class _SearchAnswer(msgspec.Struct):
    aggregations: dict[str, _Buckets] = {}


async def fetch_usage(source: MetricsSource, client: Client, timeout: float) -> dict[str, Sample]:
    """The samples that the source has, by node name. Raises SourceError."""
    try:
        async with asyncio.timeout(timeout):
            if source.type is SourceType.CUSTOM_METRICS:
                cpu, memory = [await _custom_metric(client, each) for each in ("cpu", "memory")]
            elif source.type is SourceType.ELASTICSEARCH:
                cpu, memory = await _elasticsearch(source)
            else:
                cpu, memory = [await _prometheus(source, q) for q in (_CPU_QUERY, _MEMORY_QUERY)]
    except TimeoutError:
        raise SourceError(f"no answer within {timeout:g} s") from None
    except (ApiError, InputError, aiohttp.ClientConnectorError) as error:
        raise SourceError(str(error)) from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise SourceError(f"the answer is not what {source.type} sends: {error}") from None
    except (aiohttp.ClientError, ValueError) as error:
        raise SourceError(f"the request failed with {type(error).__name__}") from None
    return _samples(cpu, memory)


def _samples(cpu: Readings, memory: Readings) -> dict[str, Sample]:
    samples, now = {}, time.time()
    for name in cpu | memory:
        readings = [each.get(name, (math.nan, now)) for each in (cpu, memory)]
        percents = [100 * min(max(p, 0), 1) if math.isfinite(p) else math.nan for p, _ in readings]
        if not all(map(math.isnan, percents)):
            samples[name] = Sample(percents[0], percents[1], min(now, *(at for _, at in readings)))
    return samples


async def _prometheus(source: MetricsSource, query: str) -> Readings:
    form = {"query": query.format(period=math.ceil(source.period))}
    answer = await _ask(source, "GET", "/api/v1/query", _PrometheusAnswer, params=form)
    now = time.time()
    found = {s.metric.get("instance", ""): (float(s.value[1]), now) for s in answer.data.result}
    # Unless it is relabelled, an instance has its exporter's port after the name.
    return {name.rpartition(":")[0]: each for name, each in found.items() if ":" in name} | {
        name: each for name, each in found.items() if ":" not in name
    }


async def _custom_metric(client: Client, resource: str) -> Readings:
    path = f"/apis/custom.metrics.k8s.io/{{}}/nodes/*/node_{resource}_usage_avg"
    try:
        body = await client.request("GET", path.format("v1beta2"))
    except ApiError as error:
        if error.code != HTTPStatus.NOT_FOUND:
            raise
        body = await client.request("GET", path.format("v1beta1"))
    return {
        each.described_object.name: (
            float(parse_quantity(each.value)),
            seconds(each.timestamp, time.time()),
        )
        for each in msgspec.json.decode(body, type=_MetricValues).items or ()
    }


async def _elasticsearch(source: MetricsSource) -> tuple[Readings, Readings]:
    means = {
        "cpu": {"avg": {"field": "host.cpu.usage"}},
        "memory": {"avg": {"field": "system.memory.actual.used.pct"}},
        "latest": {"max": {"field": "@timestamp"}},
    }
    nodes = {"terms": {"field": source.hostname_field, "size": _MOST_NODES}, "aggs": means}
    recent = {"range": {"@timestamp": {"gte": f"now-{math.ceil(source.period)}s"}}}
    search = {"size": 0, "query": recent, "aggs": {"nodes": nodes}}
    path = f"/{quote(source.index, safe='*,')}/_search"
    answer = await _ask(source, "POST", path, _SearchAnswer, json=search)
    cpu: Readings = {}
    memory: Readings = {}
    for bucket in answer.aggregations["nodes"].buckets if "nodes" in answer.aggregations else ():
        for readings, mean in ((cpu, bucket.cpu.value), (memory, bucket.memory.value)):
            if mean is not None:
                readings[bucket.key] = (mean, (bucket.latest.value or 0) / 1000)
    return cpu, memory


async def _ask(source: MetricsSource, method: str, path: str, model: type[T], **how: Any) -> T:
    login = b64encode(f"{source.username}:{source.password}".encode()).decode()
    headers = {"Authorization": f"Basic {login}"} if source.username else {}
    async with (
        aiohttp.ClientSession(headers=headers) as session,
        session.request(method, source.address + path, ssl=source.verify_tls, **how) as answer,
    ):
        if answer.status != HTTPStatus.OK:
            raise SourceError(f"it answered with status {answer.status}")
        body = bytearray()
        async for chunk in answer.content.iter_any():
            body += chunk
            if len(body) > _LARGEST_ANSWER:
                raise SourceError("its answer is larger than the limit of 64 MiB")
    return msgspec.json.decode(body, type=model)
