"""Lahar, kube-scheduler and a trivial binder, by turns on copies of one real control plane.

    python -m benchmarks.live --nodes 5000 --pods 10000 --repeats 3
    python -m benchmarks.live --nodes 5000 --pods 10000 --rules
    python -m benchmarks.live latency --nodes 1000
    python -m benchmarks.live restart --nodes 5000 --pods 140000
    python -m benchmarks.live jobs --nodes 1000 --pods 10000 --gang 1
    python -m benchmarks.live jobs --nodes 1000 --pods 10000 --gang 10000
    python -m benchmarks.live churn --nodes 5000 --pods 300
    python -m benchmarks.live failover --nodes 100 --repeats 3

throughput  The pods exist at the start. The rate runs from the first binding to the last.
latency     Lone pods, one at a time, from the request that creates each until it is seen bound.
restart     The pods are bound already, and one more waits: the time until that is bound.
jobs        Volcano Jobs of --gang pods, from the first pod's creation to the last binding.
churn       --pods pods end on a nearly full cluster with a backlog, and as many arrive: from the
            request that deletes each until another is seen bound to its node.
failover    Two replicas: from stopping the leader until the other has bound a new pod.

kube-scheduler has its client's limits lifted. Lahar has its default configuration and its
controllers, and a run counts only if its placements are valid and its Events and statuses arrive.
"""

import argparse
import asyncio
import json
import math
import os
import random
import statistics
import sys
import time
from collections.abc import Awaitable, Callable, Iterable
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import uvloop
from rich.console import Console
from rich.table import Table

from benchmarks import live_churn
from benchmarks import live_workloads as workloads
from benchmarks.live_binder import BarePod
from benchmarks.live_stage import CONTENDERS, BenchmarkError, Stage, fill, stage
from lahar.api.core import Node
from lahar.api.devices import ResourceClaim
from lahar.api.meta import Manifest
from lahar.api.pod import Pod
from lahar.sandbox.process import Child

Figures = dict[str, float]
Options = argparse.Namespace
_WARM_UP_PODS = 5


async def throughput(run: Stage, contender: str, options: Options) -> Figures:
    await run.start(contender)
    await run.until("pods are bound", run.placed.__len__, options.pods)
    first, last = min(run.bound_at.values()), max(run.bound_at.values())
    figures = {"pods/s": (options.pods - 1) / (last - first), "first bind s": first - run.started}
    if contender != "binder":
        _check(run, options)
    if options.claims:
        claims = await run.client.items(ResourceClaim.resource)
        for violation in workloads.device_violations(claims, run.placed):
            raise BenchmarkError(f"invalid allocation: {violation}")
    if contender == "lahar":
        await run.until_told(options.pods, math.ceil(options.pods / options.gang))
        figures["Events trail s"] = time.monotonic() - last
    return figures


async def latency(run: Stage, contender: str, options: Options) -> Figures:
    await run.start(contender)
    waits = []
    for index in range(_WARM_UP_PODS + options.pods):
        created = time.monotonic()
        await run.client.create(workloads.lone_pod(name := f"lone-{index}"))
        await asyncio.sleep(0.1)  # and so the cluster is idle again
        await run.until("pods are bound", run.placed.__len__, index + 1)
        waits.append(1000 * (run.bound_at[name] - created))
    _check(run, options)
    waits = sorted(waits[_WARM_UP_PODS:])
    return {"median ms": statistics.median(waits), "p90 ms": waits[len(waits) * 9 // 10]}


async def restart(run: Stage, contender: str, options: Options) -> Figures:
    for _ in range(2):  # the first time also waits for the new server to fill its caches
        started = time.monotonic()
        for kind in (Node, Pod):
            async for _page in run.client.pages(kind.resource):
                pass
    listing = time.monotonic() - started
    await run.start(contender, "metadata.name=waiting-0-0")
    await run.until("pods are bound", run.placed.__len__, 1)
    first = run.bound_at["waiting-0-0"] - run.started
    return {"first bind s": first, "listing s": listing, "times listing": first / listing}


async def jobs(run: Stage, contender: str, options: Options) -> Figures:
    count = options.pods // options.gang
    pods, created = count * options.gang, []
    await run.watch(BarePod, changed=lambda pod, gone: created.append(time.monotonic()))
    await run.start(contender)
    await run.until("pods have been seen", created.__len__, pods)
    await run.until("pods are bound", run.placed.__len__, pods)
    rate = pods / (max(run.bound_at.values()) - created[0])
    _check(run, options)
    await run.until_told(pods, count)
    while any(each.value for each in await run.lahar_metric("lahar_writes_waiting")):
        await asyncio.sleep(0.5)
    writes = await run.lahar_metric("lahar_writes_total")
    refused = [each for each in writes if each.labels["outcome"] != "accepted"]
    return {
        "pods/s": rate,
        "writes/pod": sum(each.value for each in writes) / pods,
        "failed creations": sum(each.value for each in refused if each.labels["verb"] == "create"),
    }


async def churn(run: Stage, contender: str, options: Options) -> Figures:
    return await live_churn.churn(run, contender, options.nodes, options.pods)


async def failover(run: Stage, contender: str, options: Options) -> Figures:
    async def replica(state: str) -> Child:
        child = run.start_lahar("--enable-metrics=false")
        await run.until(f"replicas are {state}", lambda: state in child.output(), 1)
        return child

    await run.watch(BarePod, changed=run.pod_changed)
    leader, figures = await replica("Leading"), {}
    for count, (name, grace) in enumerate((("sigterm", 30), ("sigkill", 0)), 1):
        standby = await replica("Standing by")
        await asyncio.sleep(random.uniform(0, 2))  # anywhere in the Lease's retry period
        stopped = time.monotonic()
        await asyncio.to_thread(leader.stop, grace)
        await run.client.create(workloads.lone_pod(name))
        await run.until("pods are bound", run.placed.__len__, count)
        figures[f"after {name.upper()} s"] = run.bound_at[name] - stopped
        leader = standby
    return figures


_MODES: dict[str, Callable[[Stage, str, Options], Awaitable[Figures]]] = {
    mode.__name__: mode for mode in (throughput, latency, restart, jobs, churn, failover)
}
_ONLY_LAHAR = ("jobs", "failover")


def _objects(options: Options) -> Iterable[Manifest]:
    pods, size, rules = options.pods, options.gang, options.rules
    work: dict[str, Iterable[Manifest]] = {
        "throughput": workloads.gangs(pods, size, rules=rules),
        "latency": (),
        "failover": (),
        "restart": chain(
            workloads.gangs(pods, size, rules=rules, running_on=options.nodes),
            workloads.gangs(1, 1, prefix="waiting"),
        ),
        "churn": live_churn.objects(options.nodes),
        "jobs": workloads.jobs(pods // size, size),
    }
    if options.claims:
        devices = workloads.with_devices(options.nodes, work[options.mode], options.claims)
        return chain(workloads.queues(), devices)
    return chain(workloads.queues(), workloads.nodes(options.nodes), work[options.mode])


def _check(run: Stage, options: Options) -> None:
    rules = options.rules and options.mode == "throughput"
    for violation in workloads.violations(run.placed, options.nodes, rules=rules):
        raise BenchmarkError(f"invalid placement: {violation}")


async def measure(options: Options, directory: Path) -> dict[str, list[Figures]]:
    name = "{mode}-{nodes}-{pods}-{gang}-{rules}-{claims}".format_map(vars(options))
    print("Filling etcd", file=sys.stderr)
    data = await fill(directory / name, _objects(options))
    results: dict[str, list[Figures]] = {contender: [] for contender in options.contenders}
    for _ in range(options.repeats):
        for contender, runs in results.items():  # by turns, so that drift hits all alike
            async with stage(data, directory / "last-run", options.patience) as run:
                runs.append(await _MODES[options.mode](run, contender, options) | run.usage())
            figures = ", ".join(f"{value:.4g} {unit}" for unit, value in runs[-1].items())
            print(f"{contender}: {figures}", file=sys.stderr)
    return results


def _print_table(options: Options, medians: dict[str, Figures]) -> None:
    others = [each for each in medians if each != "lahar"] if "lahar" in medians else []
    title = "{mode}: {nodes} nodes, {pods} pods; median of {repeats}".format_map(vars(options))
    table = Table("", *medians, *(f"lahar / {each}" for each in others), title=title)
    for unit in dict.fromkeys(chain.from_iterable(medians.values())):
        values = {name: figures[unit] for name, figures in medians.items() if unit in figures}
        cells = [f"{values[name]:,.1f}" if name in values else "" for name in medians]
        ratios = [f"{values['lahar'] / values[n]:.2f}" if values.get(n) else "" for n in others]
        table.add_row(unit, *cells, *ratios)
    table.caption = f"{os.cpu_count()} cores, shared with etcd and kube-apiserver"
    Console(width=110).print(table)


def _positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def _parse(arguments: list[str] | None) -> Options:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.live",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("mode", nargs="?", choices=_MODES, default="throughput")
    add("--nodes", type=_positive, default=1000)
    add("--pods", type=_positive, help="default: 3000, or 100 for latency and churn")
    add("--gang", type=_positive, default=10, help="pods in each gang or Job")
    add("--rules", action="store_true", help="host anti-affinity and zone spread in each gang")
    add("--claims", choices=("named", "template"), help="each pod claims one of 8 devices a node")
    add("--repeats", type=_positive, default=1)
    add("--contenders", nargs="+", choices=CONTENDERS)
    add("--patience", type=float, default=300, help="seconds with no progress before giving up")
    add("--keep", type=Path, metavar="DIR", help="keep the filled etcd and the last logs here")
    add("--json", action="store_true", help="print every run's figures instead of a table")
    options = parser.parse_args(arguments)
    options.pods = options.pods or (100 if options.mode in ("latency", "churn") else 3000)
    alone = options.mode in (*_ONLY_LAHAR, "restart")
    usual = CONTENDERS[:2] if options.mode == "churn" or options.claims else CONTENDERS
    options.contenders = options.contenders or (["lahar"] if alone else usual)
    if options.mode == "churn" and (
        "binder" in options.contenders or options.pods > options.nodes / 2
    ):
        parser.error("churn takes no binder, and at most half as many --pods as --nodes")
    if options.claims and (
        options.mode != "throughput"
        or "binder" in options.contenders
        or options.pods > 8 * options.nodes
    ):
        parser.error("--claims is for throughput, with no binder and at most 8 --pods a node")
    if options.mode in _ONLY_LAHAR and options.contenders != ["lahar"]:
        parser.error(f"{options.mode} runs only lahar")
    if options.mode == "jobs" and options.gang > options.pods:
        parser.error("--gang cannot be more than --pods")
    if not 1 < options.pods < options.nodes * workloads.PODS_PER_NODE - _WARM_UP_PODS:
        parser.error(f"--pods must be over 1, and under {workloads.PODS_PER_NODE} for each node")
    return options


def main(arguments: list[str] | None = None) -> None:
    options = _parse(arguments)
    with TemporaryDirectory(prefix="lahar-benchmark-") as scratch:
        try:
            results = uvloop.run(measure(options, options.keep or Path(scratch)))
        except* BenchmarkError as failures:
            raise SystemExit(f"The benchmark failed: {failures.exceptions[0]}") from None
    if options.json:
        print(json.dumps(results, indent=2))
        return
    medians = {
        contender: {unit: statistics.median(run[unit] for run in runs) for unit in runs[0]}
        for contender, runs in results.items()
    }
    _print_table(options, medians)


if __name__ == "__main__":
    main()
