"""The warnings of admission, for the input of a simulation."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from lahar.admission.warnings.collector import WarningCollector
from lahar.api.core import Node, PriorityClass
from lahar.api.errors import InputError
from lahar.api.kinds import decode_as
from lahar.api.scheduling import Queue
from lahar.scheduler.features import features_of
from lahar.scheduler.framework.config import Config
from lahar.sim.inputs.files import Input


def input_warnings(
    checked: Iterable[Input], configs: Sequence[Config], others: Iterable[Input] = ()
) -> list[str]:
    """Return a line for each field of `checked` that has no effect, or loses it, as `configs`
    replace each other.
    """
    collector = WarningCollector()
    for each in others:
        if each.kind in (Node, PriorityClass, Queue):
            collector.observe(decode_as(each.kind, each.manifest))
    for each in checked:
        with suppress(InputError):  # its controller reports a malformed object of a dump
            collector.check(each.kind, each.manifest, each.place)
    features = {feature for config in configs for feature in features_of(config)}
    found = collector.warnings(features, all_classes=True)
    for message, places in collector.warnings(features_of(configs[-1]), all_classes=True).items():
        if message not in found:
            found[f"under the last configuration, {message}"] = places
    return [
        f"{first}{f' and {len(rest):,} more' if rest else ''}: {message}"
        for message, (first, *rest) in found.items()
    ]
