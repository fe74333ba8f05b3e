"""Keeps the measures of finished runs, so that no search repeats one."""

import hashlib
from contextlib import suppress
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from uuid import uuid4

import msgspec

import lahar
from lahar.tuning.measures import Measures

VERSION = 1


class _Entry(msgspec.Struct):
    version: int
    measures: Measures


class Store:
    """A file for each run, so that searches can share it."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.problem: str | None = None
        """Why a run could not be kept."""

    def get(self, key: str) -> Measures | None:
        """None also for a file that is damaged or of another version, whose run is repeated."""
        try:
            entry = msgspec.json.decode((self._directory / f"{key}.json").read_bytes(), type=_Entry)
        except (OSError, msgspec.DecodeError, RecursionError):
            return None
        return entry.measures if entry.version == VERSION else None

    def put(self, key: str, measures: Measures) -> None:
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            data = msgspec.json.encode(_Entry(VERSION, measures))
            write_whole(self._directory / f"{key}.json", data)
        except OSError as error:
            self.problem = f"{self._directory}: {error.strerror}"


def key_of(*facts: object) -> str:
    """A name for the run that `facts` describe, as this code would carry it out."""
    return hashlib.sha256(msgspec.json.encode([VERSION, code_digest(), *facts])).hexdigest()


@cache
def code_digest() -> str:
    """Of Lahar's source, as its version would miss a checkout's edits, and of plugins' versions."""
    root, digest = Path(lahar.__file__).parent, hashlib.sha256()
    for name in sorted(file.relative_to(root).as_posix() for file in root.rglob("[!.]*.py")):
        digest.update(name.encode() + (root / name).read_bytes())
    plugins = entry_points(group="lahar.plugins")
    versions = sorted((each.value, each.dist.version if each.dist else "") for each in plugins)
    digest.update(repr(versions).encode())
    return digest.hexdigest()


def write_whole(path: Path, data: bytes) -> None:
    """Replace the file in one step, so that neither a reader nor a crash finds half of it."""
    partial = path.with_name(f".{path.name}.{uuid4().hex}")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()
