"""The changes that are tried when the user lists none. Those that could not matter are left out."""

from collections.abc import Iterator

from lahar.api.quantity import CPU
from lahar.scheduler.framework.config import EVICTING_ACTIONS, Config
from lahar.tuning.edits import Edit, Value
from lahar.tuning.space import Change
from lahar.tuning.workload import Workload

_Edits = Iterator[tuple[Edit, ...]]
_WEEK_IN_MINUTES = 7 * 24 * 60


def usual_changes(config: Config, workload: Workload) -> list[Change]:
    subjects = {
        "order": _order(config),
        "holds": _holds(config, workload),
        "waiting time": _waiting_times(config),
        "loans": _loans(config),
        "patience": _patience(config, workload),
        "fair share": _fair_share(config, workload),
        "packing": _packing(config, workload),
        "eviction": _eviction(config, workload),
    }
    return [Change(subject, edits) for subject, each in subjects.items() for edits in each]


def _allocate(**arguments: Value) -> tuple[Edit, ...]:
    return tuple(Edit("allocate", key, value) for key, value in arguments.items())


def _on(*names: str) -> tuple[Edit, ...]:
    return tuple(Edit(name, None, True) for name in names)


def _off(*names: str) -> tuple[Edit, ...]:
    return tuple(Edit(name, None, False) for name in names)


def _waiting_time(time: str, *, orders: bool = False) -> tuple[Edit, ...]:
    """Unless it is told not to, `sla` also puts the oldest job first."""
    switch = () if orders else (Edit("sla", "enableJobOrder", False, is_switch=True),)
    return Edit("sla", "sla-waiting-time", time), *switch


def _order(config: Config) -> _Edits:
    yield _off("smallest-first") if config.plugin("smallest-first") else _on("smallest-first")
    # These help only together, as in examples/policies/low-wait.conf.
    in_order = _allocate(holds=True, holdInOrder=True, maxHolds=1)
    smallest_holds = *_on("smallest-first"), *in_order, *_waiting_time("24h")
    yield smallest_holds
    yield *smallest_holds, *_allocate(holdSlack="2h", maxHoldMisses=16)


def _holds(config: Config, workload: Workload) -> _Edits:
    yield _allocate(holds=not config.holds)
    yield _allocate(holds=True, maxHolds=4 if config.max_holds == 1 else 1)
    yield _allocate(holds=True, holdInOrder=not config.holds_in_order)
    if workload.nodes > 8:
        yield _allocate(holds=True, maxHeld="10%")


def _waiting_times(config: Config) -> _Edits:
    for time in ("1h", "12h", "48h"):
        yield _waiting_time(time, orders=config.plugin("sla") is not None)


def _loans(config: Config) -> _Edits:
    if config.holds:
        yield _allocate(predictRunTimes=not config.predicts_run_times)
        for slack in ("1h", "4h"):
            yield _allocate(predictRunTimes=True, holdSlack=slack)


def _patience(config: Config, workload: Workload) -> _Edits:
    if config.holds and workload.has_unlimited_jobs:
        for patience in ("4h", "72h"):
            yield _allocate(holdPatience=patience)


def _fair_share(config: Config, workload: Workload) -> _Edits:
    listed: tuple[Edit, ...] = ()
    if config.plugin("fairshare"):
        yield _off("fairshare")
    else:
        listed = (Edit("fairshare", "fairshare.resourceKey", workload.gpu or CPU),)
        if len(workload.users) > len(workload.namespaces):
            listed += (Edit("fairshare", "fairshare.by", "user"),)
    if max(len(workload.users), len(workload.namespaces)) > 1:
        for minutes in (240, _WEEK_IN_MINUTES):
            yield *listed, Edit("fairshare", "fairshare.halfLifeMinutes", minutes)
    if len(workload.queues) > 1:
        yield *listed, Edit("fairshare", "fairshare.acrossQueues", True)


def _packing(config: Config, workload: Workload) -> _Edits:
    if workload.nodes < 2:
        return
    packing = _on("binpack")
    if gpu := workload.gpu:
        binpack = config.plugin("binpack")
        given = str(binpack.arguments.get("binpack.resources", "")) if binpack else ""
        names = [name.strip() for name in given.split(",") if name.strip()]
        if gpu not in names:
            packing += (Edit("binpack", "binpack.resources", ", ".join([*names, gpu])),)
        packing += (Edit("binpack", f"binpack.resources.{gpu}", 10),)
    yield packing
    if config.plugin("nodeorder"):
        spreading = ("leastrequested.weight", "balancedresource.weight")
        yield *packing, *(Edit("nodeorder", key, 0) for key in spreading)
    if gpu == "nvidia.com/gpu":
        yield _off("fragmentation") if config.plugin("fragmentation") else _on("fragmentation")


def _eviction(config: Config, workload: Workload) -> _Edits:
    present = [action for action in config.actions if action in EVICTING_ACTIONS]
    useful = {
        "gangpreempt": len(workload.priorities) > 1 and config.plugin("priority"),
        "gangreclaim": len(workload.queues) > 1
        and (config.plugin("proportion") or config.plugin("capacity")),
    }
    # A configuration that never evicted had no need of protection.
    protection = () if present else _on("conformance", "pdb", "cdp")
    added = [action for action, helps in useful.items() if helps and action not in present]
    for actions in (*([each] for each in added), *[added] * (len(added) > 1)):
        yield *_on(*actions), *_off(*(each.removeprefix("gang") for each in actions)), *protection
    for actions in (*([each] for each in present), *[present] * (len(present) > 1)):
        yield _off(*actions)
