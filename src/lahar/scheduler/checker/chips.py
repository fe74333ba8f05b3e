"""Checks the use of each Ascend chip, from the annotations of nodes and pods."""

from collections import Counter
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from lahar.api.core import Node
from lahar.api.device_config import VnpuModel
from lahar.api.requests import container_limits
from lahar.scheduler.checker.device_config import chips_on
from lahar.scheduler.checker.record import Entry, Record


class Share(NamedTuple):
    model: VnpuModel
    chip: str
    memory: int
    cores: int
    hami_core: bool


def chip_shares(record: Record, entry: Entry) -> list[Share]:
    """What a pod's annotations give it of the models that it asks for; none if malformed."""
    shares = []
    for model in record.device_config.models:
        if entry.footprint.keys() & {model.resource_name, model.resource_memory_name}:
            marks = entry.annotations
            text = marks.get(f"hami.io/{model.common_word}-devices-allocated", "")
            hami_core = marks.get("huawei.com/vnpu-mode") == "hami-core"
            for row in (row.split(",") for row in text.replace(";", ":").split(":") if row):
                if len(row) != 4 or not all(n.isdecimal() and len(n) < 14 for n in row[2:]):
                    return []
                shares.append(Share(model, row[0], int(row[2]), int(row[3]), hami_core))
    return shares


def memory_of(shares: Sequence[Share]) -> Counter[str]:
    """What a queue is charged for them."""
    memory: Counter[str] = Counter()
    for share in shares:
        memory[share.model.resource_memory_name] += share.memory
    return +memory


def objections(
    record: Record, entry: Entry, node: Node, neighbours: Sequence[Entry]
) -> Iterator[str]:
    """What is wrong with the chips that a Bind gives to `entry`."""
    vnpus = record.device_config.vnpus
    if vnpus is None:
        return
    given = chip_shares(record, entry)
    everyone = given + [share for other in neighbours for share in chip_shares(record, other)]
    mode = node.metadata.annotations.get("hami-vnpu-core") or str(vnpus.hami_vnpu_core).lower()
    if given and given[0].hami_core and mode != "true":
        yield "the node is not in the mode hami-core"
    for model in vnpus.configs:
        own = [share for share in given if share.model == model]
        yield from _too_little(entry, model, own)
        for name in {share.chip for share in own}:
            chip = chips_on(node, model).get(name, {})
            users = [share for share in everyone if (share.model, share.chip) == (model, name)]
            whole = any(share.memory >= model.memory_allocatable for share in users)
            cores = max(chip.get("devcore", 0), 1)
            if not chip.get("health"):
                yield f"chip {name} is unhealthy or unknown"
            elif (
                sum(share.memory for share in users) > chip.get("devmem", 0)
                or len(users) > (1 if whole else chip.get("count", 0))
                or sum(Fraction(s.cores, 100 if s.hami_core else cores) for s in users) > 1
            ):
                yield f"chip {name} is given out twice"


def _too_little(entry: Entry, model: VnpuModel, own: Sequence[Share]) -> Iterator[str]:
    spec, wanted = entry.pod.spec, list[int]()
    sidecars = [each for each in spec.init_containers if each.restart_policy == "Always"]
    for limits in map(container_limits, (*sidecars, *spec.containers)):
        memory, whole = limits.get(model.resource_memory_name, 0), model.memory_allocatable
        wanted += [min(memory or whole, whole)] * (limits.get(model.resource_name) or bool(memory))
    if not len(wanted) == len(own) == len({share.chip for share in own}):
        yield f"it is not given the {len(wanted)} chips that it asks for"
    elif any(share.memory < memory for share, memory in zip(own, wanted, strict=True)):
        yield "it is given less of a chip than it asks for"
