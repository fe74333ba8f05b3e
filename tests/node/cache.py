"""Keeps what is slow to build outside the repository, under a digest of its inputs."""

import fcntl
import hashlib
import shutil
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from lahar.sandbox.binaries import cache_directory

CACHE = cache_directory() / "node"
_VERSIONS_KEPT = 2


def cached(name, inputs, build):
    """A folder that `build(folder)` has filled for these inputs, now or in an earlier run.

    An input is a Path, which stands for its contents, or anything with a stable `repr`.
    """
    folder = CACHE / name / _digest(inputs)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(name):
        if not folder.exists():
            unfinished = folder.with_name("unfinished")
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir()
            print(f"Building {name} in {unfinished}", file=sys.stderr, flush=True)
            start = time.monotonic()
            build(unfinished)
            unfinished.rename(folder)
            print(f"Built {name} in {time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)
        folder.touch()
        by_last_use = sorted(folder.parent.iterdir(), key=lambda each: each.stat().st_mtime)
        for stale in by_last_use[:-_VERSIONS_KEPT]:
            shutil.rmtree(stale)
    return folder


@contextmanager
def locked(name):
    """Keep out every other thread and process that asks for this name."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def files_under(path):
    everything = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [each for each in everything if each.is_file() and "__pycache__" not in each.parts]


def _digest(inputs):
    digest = hashlib.sha256()
    for each in inputs:
        if isinstance(each, Path) and not each.is_relative_to(CACHE):
            for file in files_under(each):
                digest.update(repr((str(file.relative_to(each)), file.read_bytes())).encode())
        else:  # a folder of the cache is named after its own inputs
            digest.update(repr(each).encode())
    return digest.hexdigest()[:16]
