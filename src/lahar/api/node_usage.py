"""A node's measured use of CPU and memory, and the annotation that gives it in a simulation."""

import math
import re
from typing import NamedTuple

from lahar.api.errors import InputError
from lahar.api.quantity import CPU, MEMORY

LOAD = "lahar.dev/load"
STALE_AFTER = 300.0
_PART = re.compile(r"\s*(cpu|mem|memory)\s*=\s*(\d{1,3}(?:\.\d{0,20})?)\s*%?\s*", re.ASCII)


class Sample(NamedTuple):
    """Percentages of the node's capacity. One that was not measured is NaN."""

    cpu: float
    memory: float
    time: float = math.inf
    """When it was measured; infinity if it holds until it is replaced."""

    def is_fresh(self, now: float) -> bool:
        return now < self.time + STALE_AFTER


def parse_load(text: str) -> Sample:
    """Read a text such as `cpu=85, memory=40`."""
    percent: dict[str, float] = {}
    for part in text.split(","):
        found = _PART.fullmatch(part)
        resource = CPU if found and found[1] == CPU else MEMORY
        if not found or float(found[2]) > 100 or resource in percent:
            raise InputError(f"{text[:60]!r} is not percentages such as cpu=85,memory=40")
        percent[resource] = float(found[2])
    return Sample(percent.get(CPU, math.nan), percent.get(MEMORY, math.nan))


def format_load(sample: Sample) -> str:
    parts = ((CPU, sample.cpu), (MEMORY, sample.memory))
    return ",".join(f"{name}={value:.2f}" for name, value in parts if not math.isnan(value))
