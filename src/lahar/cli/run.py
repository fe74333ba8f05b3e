"""`lahar run`."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lahar.api.duration import parse_duration
from lahar.api.errors import InputError, at
from lahar.cli.connection import Context, Kubeconfig, Master, split_key

if TYPE_CHECKING:
    import asyncio

    from lahar.admission import review
    from lahar.daemon.settings import WebhookSettings
    from lahar.kube.election import ElectionConfig
    from lahar.web.server import Address


def _option(panel: str, text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, **more)


def _duration(text: str) -> Any:
    return _option("Leader election", text, metavar="DURATION")


def _configmap(component: str) -> Any:
    text = f"Or a ConfigMap. Default: volcano-system/volcano-{component}-configmap, if it exists."
    return _option("Configuration", text, metavar="NAMESPACE/NAME")


def run(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    master: Master = None,
    kube_api_qps: Annotated[
        float, _option("Connection", "The most writes a second; 0 is no limit.", min=0)
    ] = 0,
    kube_api_burst: Annotated[
        int, _option("Connection", "Writes allowed at once before that limit applies.", min=1)
    ] = 2000,
    watch_timeout: Annotated[
        str,
        _option(
            "Connection", "Renew watches this often, to find stalled ones.", metavar="DURATION"
        ),
    ] = "30s",
    scheduler: Annotated[bool, typer.Option(help="Run the scheduler.")] = True,
    controllers: Annotated[bool, typer.Option(help="Run the controllers.")] = True,
    scheduler_name: Annotated[
        list[str] | None,
        typer.Option(help="A schedulerName to serve; repeatable. Default: volcano."),
    ] = None,
    default_queue: Annotated[
        str, typer.Option(help="The queue of PodGroups that name none.")
    ] = "default",
    node_selector: Annotated[
        list[str] | None,
        typer.Option(help="Use only nodes with any of these labels.", metavar="KEY:VALUE"),
    ] = None,
    inherit_owner_annotations: Annotated[
        bool, typer.Option(help="Give a workload's PodGroup the annotations of that workload.")
    ] = True,
    validate: Annotated[
        bool,
        typer.Option(help="Check invariants after each cycle, and exit on a violation. Slow."),
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Write nothing; log what the scheduler would do.")
    ] = False,
    verbosity: Annotated[int, typer.Option("-v", help="From 4 up, log details too.")] = 2,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    scheduler_conf: Annotated[
        Path | None, _option("Configuration", "A volcano-scheduler.conf. Reloaded on change.")
    ] = None,
    scheduler_configmap: Annotated[str | None, _configmap("scheduler")] = None,
    controller_conf: Annotated[
        Path | None, _option("Configuration", "A volcano-controller.conf. Reloaded on change.")
    ] = None,
    controller_configmap: Annotated[str | None, _configmap("controller")] = None,
    skip_unknown_plugins: Annotated[
        bool,
        _option("Configuration", "Go on without plugins that Lahar lacks, such as a vendor's."),
    ] = False,
    leader_elect: Annotated[
        bool, _option("Leader election", "Write only while holding a Lease.")
    ] = True,
    leader_elect_resource_namespace: Annotated[
        str,
        _option(
            "Leader election",
            "Default: the pod's own, or the context's.",
            "--leader-elect-resource-namespace",
            "--lock-object-namespace",
        ),
    ] = "",
    leader_elect_resource_name: Annotated[
        str, _option("Leader election", "Default: the first scheduler name.")
    ] = "",
    leader_elect_lease_duration: Annotated[
        str, _duration("A standby takes over after this long without a renewal.")
    ] = "15s",
    leader_elect_renew_deadline: Annotated[
        str, _duration("The leader stops writing after this long without a renewal.")
    ] = "10s",
    leader_elect_retry_period: Annotated[
        str, _duration("The time between attempts to acquire or renew.")
    ] = "2s",
    enable_metrics: Annotated[bool, _option("Serving", "Serve /metrics.")] = True,
    listen_address: Annotated[
        str | None, _option("Serving", "For metrics. Default: 127.0.0.1:8080.", metavar="HOST:PORT")
    ] = None,
    enable_healthz: Annotated[bool, _option("Serving", "Serve /healthz and /readyz.")] = True,
    healthz_address: Annotated[
        str | None, _option("Serving", "For probes. Default: 127.0.0.1:11251.", metavar="HOST:PORT")
    ] = None,
    enable_page: Annotated[bool, _option("Serving", "Serve the read-only live page.")] = True,
    page_address: Annotated[
        str | None,
        _option("Serving", "For the page. Default: 127.0.0.1:8090.", metavar="HOST:PORT"),
    ] = None,
    webhook_address: Annotated[
        str | None, _option("Webhooks", "Serve the admission webhooks here.", metavar="HOST:PORT")
    ] = None,
    webhook_name: Annotated[
        str,
        _option(
            "Webhooks",
            "Their Secret. The webhook configurations have its name.",
            metavar="NAMESPACE/NAME",
        ),
    ] = "volcano-system/lahar-webhook",
    max_queue_depth: Annotated[
        int, _option("Webhooks", "The most levels of queues below root.", min=1)
    ] = 5,
    enable_root_queue_protection: Annotated[
        bool, _option("Webhooks", "Deny changes to the root queue's resources.")
    ] = True,
    enable_queue_allocated_pods_check: Annotated[
        bool, _option("Webhooks", "Deny the deletion of a queue that has pods.")
    ] = False,
    enable_resource_groups: Annotated[
        bool, _option("Webhooks", "Steer pods by the resource groups of volcano-admission.conf.")
    ] = False,
    admission_conf: Annotated[
        Path | None, _option("Configuration", "A volcano-admission.conf. Turns on resource groups.")
    ] = None,
    admission_configmap: Annotated[str | None, _configmap("admission")] = None,
    enable_namespace_queues: Annotated[
        bool, _option("Webhooks", "Use the queue that a namespace names in place of `default`.")
    ] = False,
    enable_queue_allocation_gate: Annotated[
        bool, _option("Webhooks", "Give that scheduling gate to the pods that ask for it.")
    ] = False,
) -> None:
    """Run the scheduler and the controllers on a cluster. Volcano's flags are accepted too."""
    if version:
        from lahar.cli.version import version as print_version

        print_version()
        return

    from lahar.admission import review
    from lahar.daemon.dry_run import DryRun
    from lahar.daemon.main import Daemon
    from lahar.daemon.process import run_until_signalled, start_logging
    from lahar.daemon.settings import HEALTH_ADDRESS, METRICS_ADDRESS, PAGE_ADDRESS, Settings
    from lahar.kube.client import connect
    from lahar.kube.election import CONTROLLERS_LEASE

    if not (scheduler or controllers or webhook_address):
        raise InputError("there is nothing to run: the scheduler, controllers and webhooks are off")
    names = tuple(scheduler_name or ["volcano"])
    # Volcano's own names, so that Lahar stands by for as long as Volcano leads.
    leases = [leader_elect_resource_name or (names[0] if scheduler else CONTROLLERS_LEASE)]
    if controllers and CONTROLLERS_LEASE not in leases:
        leases.append(CONTROLLERS_LEASE)
    election = _election_config(
        leader_elect_resource_namespace,
        tuple(leases),
        _seconds("--leader-elect-lease-duration", leader_elect_lease_duration),
        _seconds("--leader-elect-renew-deadline", leader_elect_renew_deadline),
        _seconds("--leader-elect-retry-period", leader_elect_retry_period),
    )
    metrics = _address("--listen-address", listen_address) or METRICS_ADDRESS
    health = _address("--healthz-address", healthz_address) or HEALTH_ADDRESS
    page = _address("--page-address", page_address) or PAGE_ADDRESS
    rules = review.Settings(
        names[0], max_queue_depth, enable_root_queue_protection, enable_queue_allocated_pods_check
    )
    groups = _config_source("admission", admission_conf, admission_configmap)
    webhook = _webhook(webhook_address, webhook_name, rules)
    if webhook:
        webhook = replace(
            webhook,
            scheduler_names=names,
            resource_groups=enable_resource_groups or groups is not None,
            admission_conf=groups,
            namespace_queues=enable_namespace_queues,
            queue_gate=enable_queue_allocation_gate,
        )
    elif groups or enable_resource_groups or enable_namespace_queues:
        raise InputError("resource groups and namespaces' queues need --webhook-address")
    settings = Settings(
        scheduler=scheduler,
        controllers=controllers,
        scheduler_names=names,
        default_queue=default_queue,
        node_selector=_labels(node_selector or []),
        inherit_owner_annotations=inherit_owner_annotations,
        validate=validate,
        scheduler_conf=_config_source("scheduler", scheduler_conf, scheduler_configmap),
        controller_conf=_config_source("controller", controller_conf, controller_configmap),
        election=election if leader_elect else None,
        write_rate=kube_api_qps,
        write_burst=kube_api_burst,
        watch_seconds=max(1, round(_seconds("--watch-timeout", watch_timeout))),
        metrics_address=metrics if enable_metrics else None,
        health_address=health if enable_healthz else None,
        page_address=page if enable_page and scheduler else None,
        webhook=webhook,
        skip_unknown_plugins=skip_unknown_plugins,
    )

    async def main(stop: "asyncio.Event") -> None:
        async with connect(kubeconfig, context, master) as client:
            await (DryRun if dry_run else Daemon)(client, settings).run(stop)

    start_logging(logging.DEBUG if verbosity >= 4 else logging.INFO)
    run_until_signalled(main)


def _seconds(flag: str, text: str) -> float:
    with at(flag):
        if not (seconds := parse_duration(text)):
            raise InputError("it must be more than 0")
    return seconds


def _election_config(
    namespace: str, names: tuple[str, ...], duration: float, deadline: float, period: float
) -> "ElectionConfig":
    from lahar.kube.election import ElectionConfig

    if not duration > deadline > period:
        raise InputError(
            "--leader-elect-lease-duration must be longer than --leader-elect-renew-deadline, "
            "and that longer than --leader-elect-retry-period"
        )
    return ElectionConfig(namespace, names, duration, deadline, period)


def _address(flag: str, text: str | None) -> "Address | None":
    from lahar.web.server import Address

    with at(flag):
        return None if text is None else Address.parse(text)


def _webhook(where: str | None, place: str, rules: "review.Settings") -> "WebhookSettings | None":
    from lahar.daemon.settings import WebhookSettings

    namespace, name = split_key("--webhook-name", place)
    address = _address("--webhook-address", where)
    return WebhookSettings(address, namespace, name, rules) if address else None


def _labels(options: list[str]) -> tuple[tuple[str, str], ...]:
    pairs = []
    for text in (each for option in options for each in option.split(",") if each):
        key, colon, value = text.partition(":")
        if not (key.strip() and colon):
            raise InputError(f"--node-selector: {text!r} is not KEY:VALUE")
        pairs.append((key.strip(), value.strip()))
    return tuple(pairs)


def _config_source(component: str, file: Path | None, configmap: str | None) -> Path | str | None:
    if file and configmap:
        raise InputError(f"give --{component}-conf or --{component}-configmap, not both")
    if configmap:
        split_key(f"--{component}-configmap", configmap)
    return file or configmap
