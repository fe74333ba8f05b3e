"""Turns the shapes of recorded pods into the templates of a replay."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from lahar.api import keys
from lahar.api.duration import parse_duration
from lahar.api.errors import InputError
from lahar.api.meta import Manifest
from lahar.history.shapes import as_json

# The Job controller sets these anew, so selectors get a copy that keeps the recorded value.
_RENAMED = (keys.JOB_NAME, keys.TASK_SPEC)
_RULES = ("affinity", "topologySpreadConstraints")
_MENTIONS_LABELS = ("labelSelector", "LabelKeys")


class Templates:
    """A template keeps only the labels that some pod's rules name, so equal pods share one."""

    def __init__(self, shapes: Iterable[str]) -> None:
        self._selected: set[str] = set()
        for shape in shapes:
            if any(word in shape for word in _MENTIONS_LABELS):
                spec = _decode(shape)["spec"]
                self._selected.update(_selected_labels([spec.get(name) for name in _RULES]))
        self._made: dict[str, str] = {}

    def of(self, shape: str) -> str:
        """The template as JSON."""
        if shape not in self._made:
            self._made[shape] = as_json(self._template(_decode(shape)))
        return self._made[shape]

    def _template(self, shape: Manifest) -> Manifest:
        metadata, spec = shape.get("metadata", {}), shape.get("spec", {})
        labels = {k: v for k, v in metadata.get("labels", {}).items() if k in self._selected}
        spec.pop("schedulerName", None)
        spec.setdefault("containers", [{"name": "main"}])
        for container in (*spec["containers"], *spec.get("initContainers", ())):
            container["image"] = "recorded"
        annotations = readable(metadata.get("annotations", {}))
        return {"labels": labels, "annotations": annotations, "spec": spec}


def readable(annotations: dict[str, str]) -> dict[str, str]:
    """Without a bad time limit, which a cluster ignores and a simulation refuses."""
    with suppress(InputError):
        parse_duration(annotations.get(keys.TIME_LIMIT, "0"))
        return annotations
    return {key: value for key, value in annotations.items() if key != keys.TIME_LIMIT}


def _decode(shape: str) -> Manifest:
    for key in _RENAMED:
        shape = shape.replace(f'"{key}"', f'"recorded.{key}"')
    return msgspec.json.decode(shape, type=Manifest)


def _selected_labels(rules: Any) -> Iterator[str]:
    if isinstance(rules, list):
        for each in rules:
            yield from _selected_labels(each)
    elif isinstance(rules, dict):
        selector = rules.get("labelSelector", {})
        yield from selector.get("matchLabels", ())
        yield from (each["key"] for each in selector.get("matchExpressions", ()))
        yield from (*rules.get("matchLabelKeys", ()), *rules.get("mismatchLabelKeys", ()))
        yield from _selected_labels(list(rules.values()))
