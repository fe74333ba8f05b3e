"""Reads manifests from files, directories and standard input."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from lahar.api.core import ConfigMap, Secret
from lahar.api.device_config import DEVICE_CONFIG, problems_in
from lahar.api.documents import decode_text, parse_documents
from lahar.api.duration import parse_duration
from lahar.api.errors import InputError, at
from lahar.api.kinds import KINDS, find_kind, group_of
from lahar.api.meta import Manifest, Object, Ref, key_of
from lahar.scheduler.framework.config import CONFIG_KEYS, config_key
from lahar.sim.apiserver.server import from_cluster
from lahar.sim.inputs.checks import check_fields
from lahar.sim.inputs.rules import check_rules, pod_count
from lahar.sim.inputs.script import DELETE_AT, SUBMIT_AT
from lahar.sim.inputs.snapshot import check_format

MAX_BYTES = 1 << 30
MAX_PODS = 1_000_000
CONTROLLER_CONF = "volcano-controller.conf"

_TOO_LARGE = "it is larger than the limit of 1 GiB"
_SUFFIXES = (".yaml", ".yml", ".json")
_NAME = re.compile(r"[^\s/%]{1,253}")
_OUR_GROUPS = {group for group, _ in KINDS}


@dataclass(slots=True)
class Input:
    """One object of the input, checked but not yet admitted."""

    kind: type[Object]
    manifest: Manifest
    source: str
    submit_at: float = 0.0
    delete_at: float | None = None

    @property
    def ref(self) -> Ref:
        meta = self.manifest["metadata"]
        return Ref(self.kind, meta.get("namespace", ""), meta.get("name", ""))

    @property
    def place(self) -> str:
        return f"{self.source}: {_title(self.manifest)}"


class Setting(NamedTuple):
    """The text of a configuration, where it was found, and when it takes effect."""

    text: str
    place: str
    at: float = 0.0
    skip_unknown_plugins: bool = False


@dataclass
class Inputs:
    objects: list[Input] = field(default_factory=list)
    scheduler_confs: list[Setting] = field(default_factory=list)
    controller_confs: list[Setting] = field(default_factory=list)
    _pods: int = 0
    _warnings: list[str] = field(default_factory=list)
    _skipped: Counter[str] = field(default_factory=Counter)

    @property
    def warnings(self) -> list[str]:
        kinds = ", ".join(f"{count} {kind}" for kind, count in self._skipped.most_common(20))
        return [f"not simulated, so skipped: {kinds}"] * bool(kinds) + self._warnings

    def add_text(self, text: str, name: str) -> None:
        with at(name):
            documents = list(parse_documents(text))
        for line, document in documents:
            self.add(document, f"{name}:{line}")

    def add(self, document: Any, source: str) -> None:
        """Take one document: an object, or a list of them."""
        if isinstance(document, list):
            for item in document:
                self.add(item, source)
            return
        with at(source):
            if not isinstance(document, dict):
                raise InputError("expected a Kubernetes object, with apiVersion and kind")
            name = _text(document, "kind")
            listed = name.endswith("List") and (name == "List" or "items" in document)
            if listed and not isinstance(document.get("items", []), list):
                raise InputError("items: expected a list")
        if listed:
            # The API server leaves the kind off the items of a typed list.
            head = {"apiVersion": document.get("apiVersion"), "kind": name.removesuffix("List")}
            for item in document.get("items", ()):
                self.add(head | item if head["kind"] and isinstance(item, dict) else item, source)
            return
        try:
            self._add_object(document, source)
        except InputError as error:
            raise InputError(f"{source}: {_title(document)}: {error}") from None

    def _add_object(self, manifest: Manifest, source: str) -> None:
        check_format(manifest)
        kind = _kind_of(manifest)
        if kind is None:
            self._skipped[f"{manifest['kind'][:80]} ({manifest['apiVersion'][:80]})"] += 1
        if kind is None or kind is Secret:
            return
        warnings = check_fields(kind, manifest, strict=not _is_dumped(manifest))
        manifest = manifest | {"metadata": _metadata(kind, manifest)}
        warnings += check_rules(kind, manifest)
        self._pods += pod_count(kind, manifest)
        if self._pods > MAX_PODS:
            raise InputError(f"it takes the input past the limit of {MAX_PODS:,} pods")
        entry = Input(kind, manifest, source)
        self._warnings += (f"{entry.place}: {warning}" for warning in warnings)
        annotations = manifest["metadata"].get("annotations", {})
        if SUBMIT_AT in annotations:
            entry.submit_at = parse_duration(annotations[SUBMIT_AT])
            manifest["metadata"].pop("creationTimestamp", None)
        if DELETE_AT in annotations:
            entry.delete_at = parse_duration(annotations[DELETE_AT])
            if entry.delete_at < entry.submit_at:
                raise InputError(f"{DELETE_AT} is before {SUBMIT_AT}; both count from the start")
        if kind is ConfigMap:
            self._add_settings(entry)
        self.objects.append(entry)

    def _add_settings(self, entry: Input) -> None:
        data = entry.manifest.get("data", {})
        if key := config_key(data):
            self.scheduler_confs.append(
                Setting(data[key], f"{entry.place}: {key}", entry.submit_at)
            )
        if DEVICE_CONFIG in data:
            self._warnings += (
                f"{entry.place}: {each}" for each in problems_in(data[DEVICE_CONFIG])
            )
        if CONTROLLER_CONF in data:
            place = f"{entry.place}: {CONTROLLER_CONF}"
            self.controller_confs.append(Setting(data[CONTROLLER_CONF], place, entry.submit_at))


def read_objects(paths: Iterable[str | Path]) -> Inputs:
    """Read files, directories (with their subdirectories, in order of name) and `-`."""
    inputs = Inputs()
    paths = list(paths)
    for path in paths:
        for file in files_in(path):
            inputs.add_text(read_text(file), name_of(file))
    if not inputs.objects:
        names = ", ".join(map(name_of, paths))
        raise InputError(f"{names}: there are no nodes, jobs or other objects to schedule with")
    return inputs


def read_text(path: str | Path) -> str:
    """The text of one file, or of standard input for `-`."""
    with at(name_of(path)):
        try:
            if path == "-":
                return decode_text(_read_within_limit(sys.stdin.buffer))
            if Path(path).stat().st_size > MAX_BYTES:
                raise InputError(_TOO_LARGE)
            with Path(path).open("rb") as file:
                return decode_text(_read_within_limit(file))
        except OSError as error:
            raise InputError(error.strerror or str(error)) from None


def read_setting(path: str | Path) -> Setting:
    """A scheduler configuration, either bare or inside its ConfigMap."""
    text = read_text(path)
    if not re.search(r"""\bkind["']?:\s*["']?ConfigMap\b""", text):
        return Setting(text, str(path))
    inputs = Inputs()
    inputs.add_text(text, name_of(path))
    if not inputs.scheduler_confs:
        raise InputError(f"{path}: no ConfigMap in it has a key {' or '.join(CONFIG_KEYS[1:])}")
    return inputs.scheduler_confs[-1]._replace(at=0.0)


def name_of(path: str | Path) -> str:
    return "standard input" if path == "-" else str(path)


def _read_within_limit(file: BinaryIO) -> bytes:
    chunks, size = [], 0
    while chunk := file.read(1 << 24):
        chunks.append(chunk)
        size += len(chunk)
        if size > MAX_BYTES:
            raise InputError(_TOO_LARGE)
    return b"".join(chunks)


def files_in(path: str | Path) -> Iterator[str | Path]:
    if path == "-" or not Path(path).is_dir():
        yield path
        return
    for file in sorted(Path(path).rglob("*")):
        hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
        if file.suffix.lower() in _SUFFIXES and not hidden and not file.is_dir():
            yield file


def _kind_of(manifest: Manifest) -> type[Object] | None:
    """Return the manifest's kind, or None if it is not simulated. A likely typo is an error."""
    api_version, name = _text(manifest, "apiVersion"), manifest["kind"]
    kind, group = find_kind(api_version, name), group_of(api_version)
    if kind is not None:
        if api_version != kind.resource.api_version:
            wanted = kind.resource.api_version
            raise InputError(f"apiVersion: {api_version} is not served; use {wanted}")
        return kind
    versions = [each.resource.api_version for (_, known), each in KINDS.items() if known == name]
    groups = [group_of(each) for each in versions]
    is_cron = (group, name) == ("batch", "CronJob")
    mistyped = (
        group in _OUR_GROUPS or "volcano" in group or get_close_matches(group, groups, 1, 0.9)
    )
    if versions and mistyped and not is_cron:
        raise InputError(f"apiVersion: a {name} has {' or '.join(versions)}, not {api_version}")
    siblings = {known.lower(): known for own, known in KINDS if own == group}
    if close := get_close_matches(name.lower()[:80], siblings, 1, 0.85):
        raise InputError(f"kind: unknown; did you mean {siblings[close[0]]}?")
    return None


def _metadata(kind: type[Object], manifest: Manifest) -> Manifest:
    meta = dict(manifest.get("metadata", {}))
    meta.pop("managedFields", None)
    if not meta.get("name"):
        meta.pop("name", None)
    if not _NAME.fullmatch(name := meta.get("name") or meta.get("generateName", "")):
        problem = "must be at most 253 characters, with no space, / or %" if name else "is missing"
        raise InputError(f"metadata.name {problem}")
    if kind.resource.namespaced:
        meta["namespace"] = meta.get("namespace") or "default"
        if not _NAME.fullmatch(meta["namespace"]):
            raise InputError("metadata.namespace must have no space, / or %")
    else:
        meta.pop("namespace", None)
    return meta


def _is_dumped(manifest: Manifest) -> bool:
    return isinstance(manifest.get("metadata"), dict) and from_cluster(manifest)


def _text(manifest: Manifest, key: str) -> str:
    value = manifest.get(key)
    if not isinstance(value, str) or not value:
        if key == "kind" and "tiers" in manifest:
            raise InputError("this is a scheduler configuration; pass it with --config")
        raise InputError(f"{key} is missing" if not value else f"{key}: expected text")
    return value


def _title(manifest: Manifest) -> str:
    meta = manifest.get("metadata")
    meta = meta if isinstance(meta, dict) else {}
    name = meta.get("name") or meta.get("generateName")
    key = key_of(str(meta.get("namespace", "")), str(name)) if name else ""
    return f"{manifest['kind'][:80]} {key[:320]}".rstrip()
