"""Finds etcd and the Kubernetes programs, installing them on first use."""

import asyncio
import fcntl
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

from lahar.api.errors import InputError

_SERVER = "kubernetes-server==1.34.3"
_PACKAGES = {
    "etcd": "etcd==3.4.16",
    "kube-apiserver": _SERVER,
    "kube-controller-manager": _SERVER,
    "kube-scheduler": _SERVER,
    "kubectl": "kubernetes-client==1.34.3",
    "helm": "kubernetes-helm==4.2.0",
}


def binary(name: str) -> Path:
    """The program from `KUBEBUILDER_ASSETS` or PATH, else conda-forge's, kept in the cache."""
    assets = os.environ.get("KUBEBUILDER_ASSETS")
    if found := (assets and shutil.which(name, path=assets)) or shutil.which(name):
        return Path(found).absolute()
    try:
        return conda_package(_PACKAGES[name]) / "bin" / name
    except InputError as error:
        raise InputError(
            f"{error}\nPut {name} on PATH, or in the folder that KUBEBUILDER_ASSETS names."
        ) from None


def cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "lahar"


def conda_package(package: str) -> Path:
    """The folder in the cache with conda-forge's `NAME==VERSION`, installed there if need be."""
    cache = cache_directory()
    prefix = cache / package.replace("==", "-")
    try:
        _ensure_installed(package, prefix)
    except ModuleNotFoundError:
        raise InputError(
            f"cannot install {package} without py-rattler, which Lahar's container image leaves "
            "out. Install Lahar with pip instead."
        ) from None
    except Exception as error:  # rattler's errors share no narrower base
        raise InputError(
            f"cannot install {package} from conda-forge into {cache}: {error}"
        ) from None
    return prefix


def _ensure_installed(package: str, prefix: Path) -> None:
    complete = prefix / ".complete"
    if complete.exists():
        return
    import_module("rattler")  # before anything is written: a container may be read-only
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if complete.exists():  # another process got the lock first
            return
        print(f"Installing {package} from conda-forge into {prefix}", file=sys.stderr)
        shutil.rmtree(prefix, ignore_errors=True)  # what an interrupted attempt left
        with ThreadPoolExecutor(1) as thread:  # the caller may be inside an event loop
            thread.submit(asyncio.run, _install(package, prefix)).result()
        complete.touch()


async def _install(package: str, prefix: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        [package],
        gateway=rattler.Gateway(cache_dir=prefix.parent / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records, prefix, cache_dir=prefix.parent / "packages", show_progress=sys.stderr.isatty()
    )
