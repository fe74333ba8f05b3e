"""Reads `volcano-scheduler.conf`."""

from collections.abc import Collection
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from lahar.api.documents import parse_config_file
from lahar.api.errors import InputError, at
from lahar.cluster.state import Cluster
from lahar.scheduler.framework.arguments import Arguments, boolean, mapping, sequence, unknown
from lahar.scheduler.framework.hooks import Plugin
from lahar.scheduler.framework.metrics_source import MetricsSource, read_source
from lahar.scheduler.framework.registry import NOT_SUPPORTED, plugin_class, plugin_names

DEFAULT_CONFIG = """\
actions: "enqueue, allocate, backfill"
tiers:
- plugins:
  - name: priority
  - name: gang
    enablePreemptable: false
  - name: conformance
- plugins:
  - name: overcommit
  - name: drf
    enablePreemptable: false
  - name: predicates
  - name: proportion
  - name: nodeorder
  - name: binpack
"""

EVICTING_ACTIONS = ("preempt", "reclaim", "gangpreempt", "gangreclaim")
ACTIONS = {"enqueue", "allocate", "backfill", "consolidate", "shuffle", *EVICTING_ACTIONS}
BIND_TIMEOUT = 600.0
LARGEST_CONFIG = 2**20
CONFIG_KEYS = ("volcano-scheduler.conf", "volcano-scheduler*.conf", "default-scheduler.conf")
"""Where a ConfigMap holds the configuration, best first. Huawei's CCE uses the last."""

# Volcano spells some switches `enable...` and some `enabled...`; both are taken for all.
_SWITCHES = {
    prefix + name: name
    for prefix in ("enable", "enabled")
    for name in (
        *("JobOrder", "TaskOrder", "QueueOrder", "JobReady", "JobPipelined", "JobEnqueued"),
        *("JobStarving", "Preemptable", "Reclaimable", "Preemptive", "Predicate", "NodeOrder"),
        *("BestNode", "Victim", "Overused", "Allocatable", "HyperNodeOrder", "HyperNodeGradient"),
        *("SubJobReady", "SubJobPipelined", "SubJobOrder", "Hierarchy", "TargetJob"),
        *("ReservedNodes", "ClusterOrder", "NamespaceOrder"),
    )
}
_REMOVED_ACTIONS = ("elect", "reserve")
_REMOVED_PLUGIN = "reservation"
_REMOVED = "Volcano removed it, and Lahar's holds do its work, so it is left out"
_MOVED_TO_DEVICESHARE = ("GPUSharingEnable", "GPUNumberEnable", "VGPUEnable", "NodeLockEnable")
_PREEMPT_SAMPLING = (
    "enableTopologyAwarePreemption",
    "topologyAwarePreemptWorkerNum",
    "minCandidateNodesPercentage",
    "minCandidateNodesAbsolute",
    "maxCandidateNodesAbsolute",
)


@dataclass
class PluginConfig:
    name: str
    switches: dict[str, bool] = field(default_factory=dict)
    arguments: dict[str, object] = field(default_factory=dict)

    def on(self, switch: str) -> bool:
        return self.switches.get(switch, switch != "Hierarchy")

    def build(self, cluster: Cluster, arguments: Arguments | None = None) -> Plugin:
        arguments = arguments or Arguments(self.arguments)
        return plugin_class(self.name)(cluster, arguments, hierarchy=self.on("Hierarchy"))


@dataclass
class Config:
    actions: list[str]
    tiers: list[list[PluginConfig]]
    holds: bool = True
    max_holds: int = 4
    """How many jobs may hold at once, for each queue and set of usable nodes."""
    hold_patience: float = 24 * 3600.0
    """How long a hold first waits for one of the pods with no time limit to end."""
    max_held: float | None = None
    """The part of the cluster that all holders together may need, if it is set."""
    max_hold_misses: int = 4
    """How often a holder's predicted start may pass before it stops relying on predictions."""
    hold_slack: float = 0.0
    """How long past a holder's predicted start its room may be lent."""
    holds_in_order: bool = False
    """Whether a job holds at once against the jobs that the plugins put after it."""
    predicts_run_times: bool = True
    breaks_gangs: dict[str, bool] = field(default_factory=dict)
    """`allowWholeBundle`, by action."""
    metrics: MetricsSource | None = None
    """None if no plugin reads the nodes' measured usage."""
    skipped_plugins: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def bind_timeout(self) -> float:
        predicates = self.plugin("predicates")
        return bind_timeout(Arguments(predicates.arguments if predicates else {}))

    def plugin(self, name: str) -> PluginConfig | None:
        return next((each for tier in self.tiers for each in tier if each.name == name), None)


def config_key(keys: Collection[str]) -> str | None:
    """Which of a ConfigMap's keys holds the scheduler's configuration, if any does."""
    found = (key for pattern in CONFIG_KEYS for key in sorted(keys) if fnmatchcase(key, pattern))
    return next(found, None)


def bind_timeout(arguments: Arguments) -> float:
    """How long a placed gang waits for its volumes, by the arguments of `predicates`."""
    return max(arguments.number("volumebinding.bindTimeoutSeconds", BIND_TIMEOUT), 1)


def parse_config(text: str, *, skip_unknown_plugins: bool = False) -> Config:
    """Raises InputError if invalid or unsupported. Smaller problems go in `warnings`."""
    if len(text) > LARGEST_CONFIG:
        raise InputError("the configuration is larger than the limit of 1 MiB")
    with at("the configuration is not valid YAML"):
        document = parse_config_file(text)
    warnings: list[str] = []
    if isinstance(document, dict) and document.get("kind") == "ConfigMap":
        raise InputError("this is a ConfigMap; give the volcano-scheduler.conf that is inside it")
    top = _mapping(document, ("actions", "tiers", "configurations", "metrics"), warnings, "")
    with at("actions"):
        actions = _actions(top.get("actions"), warnings)
    with at("tiers"):
        tiers = [
            [
                _plugin(each, warnings)
                for each in sequence(
                    _mapping(tier, ("plugins",), warnings, "tiers: ").get("plugins")
                )
            ]
            for tier in sequence(top.get("tiers"))
        ]
    config = Config(actions, tiers, warnings=warnings)
    with at("tiers"):
        _drop_missing_plugins(config, skip_unknown=skip_unknown_plugins)
    _move_device_arguments(config)
    _check_plugins(config)
    with at("configurations"):
        for entry in sequence(top.get("configurations")):
            _configure_action(config, entry)
    _read_metrics(config, top.get("metrics"))
    return config


def _actions(value: object, warnings: list[str]) -> list[str]:
    names = value if isinstance(value, list) else str(value or "").split(",")
    actions = []
    for name in filter(None, (str(each).strip() for each in names)):
        if name in _REMOVED_ACTIONS:
            warnings.append(f"action {name}: {_REMOVED}")
        elif _action_name(name) in ACTIONS:
            actions.append(_action_name(name))
        else:
            raise InputError(unknown("action", name, ACTIONS))
    if "allocate" not in actions:
        if "shuffle" not in actions:
            raise InputError("'allocate' is missing, so nothing would be scheduled")
        warnings.append("actions: 'allocate' is missing, so pods are only evicted, and none starts")
    return list(dict.fromkeys(actions))


def _action_name(written: str) -> str:
    return written.lower() if written in ("gangPreempt", "gangReclaim") else written


def _drop_missing_plugins(config: Config, *, skip_unknown: bool) -> None:
    """Remove the plugins that Lahar lacks, or raise one error that names them all."""
    known = plugin_names()
    names = dict.fromkeys(p.name for tier in config.tiers for p in tier if p.name not in known)
    if _REMOVED_PLUGIN in names:
        config.warnings.append(f"plugin {_REMOVED_PLUGIN}: {_REMOVED}")
    strangers = [name for name in names if name not in (*NOT_SUPPORTED, _REMOVED_PLUGIN)]
    errors = [
        f"the plugin {name!r} is not supported: {why}"
        for name, why in NOT_SUPPORTED.items()
        if name in names
    ]
    described = [unknown("plugin", name, known) for name in strangers]
    if strangers and not skip_unknown:
        errors += [*described, "--skip-unknown-plugins goes on without unknown plugins"]
    if errors:
        raise InputError("; ".join(errors))
    config.skipped_plugins = strangers
    config.warnings += [f"tiers: skipping the {each}" for each in described]
    for tier in config.tiers:
        tier[:] = [each for each in tier if each.name not in names]


def _read_metrics(config: Config, section: object) -> None:
    usage, rescheduling = config.plugin("usage"), config.plugin("rescheduling")
    if "shuffle" not in config.actions:
        for name in ("tdm", "rescheduling"):
            if (plugin := config.plugin(name)) and plugin.on("Victim"):
                config.warnings.append(
                    f"plugin {name}: without the action shuffle, it moves no pod"
                )
    if not (usage or rescheduling):
        if section:
            config.warnings.append(
                "metrics: has no effect without the plugin usage or rescheduling"
            )
        return
    asked = Arguments(rescheduling.arguments).duration("metricsPeriod") if rescheduling else None
    period = MetricsSource().period if usage else max(asked or 300.0, 1.0)
    if asked and usage and asked != period:
        config.warnings.append("plugin rescheduling: metricsPeriod: beside usage, it is always 10m")
    with at("metrics"):
        config.metrics = read_source(section, period, config.warnings)


def _plugin(entry: object, warnings: list[str]) -> PluginConfig:
    name = entry.get("name") if isinstance(entry, dict) else None
    if not isinstance(name, str):
        raise InputError("each plugin must be a mapping with a name, such as `- name: gang`")
    if name not in plugin_names():
        return PluginConfig(name)
    values = _mapping(entry, ("name", "arguments", *_SWITCHES), warnings, f"plugin {name}: ")
    plugin = PluginConfig(name)
    for key, value in values.items():
        with at(f"plugin {name}: {key}"):
            if key in _SWITCHES and value is not None:
                plugin.switches[_SWITCHES[key]] = boolean(value)
            elif key == "arguments":
                plugin.arguments = _mapping(value)
    return plugin


def _move_device_arguments(config: Config) -> None:
    """Move older Volcano's GPU sharing arguments from `predicates` to `deviceshare`."""
    for tier in config.tiers:
        for plugin in [each for each in tier if each.name == "predicates"]:
            for name in _MOVED_TO_DEVICESHARE:
                if (value := plugin.arguments.pop(f"predicate.{name}", None)) is None:
                    continue
                devices = config.plugin("deviceshare")
                if devices is None:
                    tier.append(devices := PluginConfig("deviceshare"))
                devices.arguments.setdefault(f"deviceshare.{name}", value)


def _check_plugins(config: Config) -> None:
    seen: set[str] = set()
    for tier in config.tiers:
        for plugin in list(tier):
            if plugin.name in seen:
                config.warnings.append(f"plugin {plugin.name}: listed twice; the first counts")
                tier[:] = [each for each in tier if each is not plugin]
                continue
            seen.add(plugin.name)
            arguments = Arguments(plugin.arguments)
            with at(f"plugin {plugin.name}"):
                plugin.build(Cluster(), arguments)
            config.warnings += [f"plugin {plugin.name}: {each}" for each in arguments.warnings()]
        names = {each.name for each in tier if each.name != "drf" or each.on("Hierarchy")}
        if {"drf", "proportion"} <= names:
            raise InputError("hierarchical drf and proportion cannot share a tier")
    if {"proportion", "capacity"} <= seen:
        raise InputError("proportion and capacity are alternatives; list only one of them")


def _configure_action(config: Config, entry: object) -> None:
    values = _mapping(entry, ("name", "arguments"), config.warnings, "configurations: ")
    name = _action_name(str(values.get("name")))
    if name in _REMOVED_ACTIONS:
        return
    if name not in ACTIONS:
        config.warnings.append(f"configurations: {unknown('action', name, ACTIONS)}")
        return
    with at(name):
        given = _mapping(values.get("arguments"))
        overcommit = config.plugin("overcommit")
        if name == "enqueue" and overcommit and "overcommit-factor" in given:
            # In older Volcano the factor is an argument of this action.
            overcommit.arguments.setdefault("overcommit-factor", given.pop("overcommit-factor"))
            overcommit.build(Cluster())
        arguments = Arguments(given)
        arguments.accept("predicateErrorCacheEnable")
        if name == "allocate":
            config.holds = arguments.flag("holds", True)
            config.max_holds = int(arguments.number("maxHolds", config.max_holds))
            config.hold_patience = arguments.duration("holdPatience") or config.hold_patience
            config.max_held = arguments.percentage("maxHeld")
            config.max_hold_misses = int(arguments.number("maxHoldMisses", config.max_hold_misses))
            config.hold_slack = arguments.duration("holdSlack") or 0.0
            config.holds_in_order = arguments.flag("holdInOrder", False)
            config.predicts_run_times = arguments.flag("predictRunTimes", True)
        elif name == "preempt":
            arguments.accept(*_PREEMPT_SAMPLING)
        elif name in ("gangpreempt", "gangreclaim"):
            arguments.accept("maxDomains")
            config.breaks_gangs[name] = arguments.flag("allowWholeBundle", True)
    config.warnings += [f"action {name}: {each}" for each in arguments.warnings()]


def _mapping(
    value: object, keys: Collection[str] = (), warnings: list[str] | None = None, place: str = ""
) -> dict[str, object]:
    values = mapping(value)
    if warnings is not None:
        warnings += [place + unknown("key", key, keys) for key in values if key not in keys]
    return values
