"""The node groups that a queue's affinity allows."""

from collections.abc import Iterator

from lahar.api import keys
from lahar.api.core import Node
from lahar.api.scheduling import QueueAffinity
from lahar.scheduler.checker.record import Entry, Record


def objections(record: Record, entry: Entry, node: Node) -> Iterator[str]:
    """Why the pod's queue may not use `node`."""
    path = record.queues_of(entry.group)
    if not path or not record.switched_on("nodegroup", "Predicate"):
        return
    group = node.metadata.labels.get(keys.NODEGROUP)
    inherits = record.switched_on("nodegroup", "Hierarchy")
    stated = (queue.spec.affinity for queue in record.lineage(path[0])[: None if inherits else 1])
    affinity = next((each for each in stated if each and each != QueueAffinity()), None)
    if affinity is None:
        if group is not None or record.flag("nodegroup", "strict", True):
            yield f"queue {path[0]} names no node group"
        return
    liked, disliked = affinity.node_group_affinity, affinity.node_group_anti_affinity
    # A group in both required and preferred anti-affinity is allowed, as a last resort.
    allowed = {*liked.required, *liked.preferred} - {*disliked.required} | {*disliked.preferred}
    if group not in allowed:
        yield f"the node group {group} is not one for queue {path[0]}"
