"""The warnings of admission, for the input of a simulation."""

from collections.abc import Iterable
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
    checked: Iterable[Input], configs: Iterable[Config], others: Iterable[Input] = ()
) -> list[str]:
    """Return a line for each field of `checked` that has no effect under any of `configs`."""
    collector = WarningCollector()
    for each in others:
        if each.kind in (Node, PriorityClass, Queue):
            collector.observe(decode_as(each.kind, each.manifest))
    for each in checked:
        with suppress(InputError):  # its controller reports a malformed object of a dump
            collector.check(each.kind, each.manifest, each.place)
    features = {feature for config in configs for feature in features_of(config)}
    return [
        f"{first}{f' and {len(rest):,} more' if rest else ''}: {message}"
        for message, (first, *rest) in collector.warnings(features, all_classes=True).items()
    ]
