"""Lets `lahar run` take a command line written for Volcano's scheduler or controllers."""

import sys
from collections.abc import Collection
from typing import Any

from typer.core import TyperCommand

from lahar.api.errors import InputError

_BOOLEANS = dict.fromkeys(("1", "t", "true", "*"), True) | dict.fromkeys(("0", "f", "false"), False)

_IGNORED = {
    flag: why
    for why, flags in {
        "a cycle starts when something changes": "schedule-period resync-period",
        "every node is scored": (
            "minimum-feasible-nodes minimum-percentage-nodes-to-find percentage-nodes-to-find"
        ),
        "there are no worker pools to size": (
            "node-worker-threads worker-threads worker-threads-for-podgroup worker-threads-for-gc "
            "worker-threads-for-queue worker-threads-for-cronjob gate-removal-worker-num"
        ),
        "nothing is scheduled until the whole cluster is read": "resource-sync-timeout",
        "work is never given up": "max-requeue-num",
        "there is no cache dumper": "cache-dumper cache-dump-dir",
        "there is no profiling endpoint": "enable-pprof",
        "a bad configuration is never replaced by the default": "disable-default-scheduler-config",
        "storage objects are always read": "csi-storage",
        "there is no sharding": "scheduler-sharding-name",
        "the log goes to standard error": (
            "logtostderr alsologtostderr stderrthreshold log-flush-frequency vmodule"
        ),
    }.items()
    for flag in flags.split()
}
_UNSUPPORTED = {
    "priority-class": ("true", "PriorityClasses are always honoured"),
    "scheduler-sharding-mode": ("none", "there is no sharding; use --node-selector"),
    "leader-elect-resource-lock": ("leases", "the lock is always a Lease"),
    "plugins-dir": ("", "Go plugins cannot be loaded"),
    "ignored-provisioners": ("", "every provisioner's limits are checked"),
    "ca-cert-file": ("", "health and metrics are served over plain HTTP"),
    "tls-cert-file": ("", "health and metrics are served over plain HTTP"),
    "tls-private-key-file": ("", "health and metrics are served over plain HTTP"),
}
"""For each flag, the only value that Lahar accepts, and why."""
QUEUE_GATE_FEATURE = "SchedulingGatesQueueAdmission"
_VALUELESS = {
    *("cache-dumper", "enable-pprof", "disable-default-scheduler-config", "csi-storage"),
    *("logtostderr", "alsologtostderr", "priority-class"),
}


class VolcanoCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:
            switches = {each.opts[0][2:] for each in self.params if each.secondary_opts}
            args = translate(args, switches)
        return super().parse_args(ctx, args)


def translate(arguments: list[str], switches: Collection[str]) -> list[str]:
    """Rewrite Go's `--switch=false` as `--no-switch`, and drop or refuse Volcano-only flags."""
    kept = []
    remaining = iter(arguments)
    for argument in remaining:
        flag, equals, value = argument.lstrip("-").partition("=")
        if argument == "2>&1":  # Volcano's chart passes this, to no effect
            continue
        if not argument.startswith("-"):
            kept.append(argument)
        elif flag == "v":
            kept += ["-v", value if equals else next(remaining, "")]
        elif flag == "feature-gates":
            value = value if equals else next(remaining, "")
            kept += ["--enable-queue-allocation-gate"] * _has_queue_gate(value)
        elif flag in switches and equals:
            kept.append(f"--{flag}" if _boolean(flag, value) else f"--no-{flag}")
        elif flag in _IGNORED or flag in _UNSUPPORTED:
            if not equals:
                value = "true" if flag in _VALUELESS else next(remaining, "")
            _check_flag(flag, value)
        else:
            kept.append(argument)
    return kept


def _has_queue_gate(gates: str) -> bool:
    settings = dict(each.strip().partition("=")[::2] for each in gates.split(",") if each.strip())
    if others := [name for name in settings if name.lower() != QUEUE_GATE_FEATURE.lower()]:
        raise InputError(
            f"--feature-gates={others[0]} is not supported: the only one is {QUEUE_GATE_FEATURE}"
        )
    return any(_boolean("feature-gates", value) for value in settings.values())


def _boolean(flag: str, value: str) -> bool:
    if value.lower() not in _BOOLEANS:
        raise InputError(f"--{flag} is either true or false, not {value!r}")
    return _BOOLEANS[value.lower()]


def _check_flag(flag: str, value: str) -> None:
    if flag in _IGNORED:
        print(f"Note: --{flag} has no effect in Lahar: {_IGNORED[flag]}", file=sys.stderr)
        return
    only, why = _UNSUPPORTED[flag]
    if value.lower() not in ("", only.lower()):
        raise InputError(f"--{flag}={value} is not supported: {why}")
