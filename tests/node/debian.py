"""Root file systems made of Debian's packages. Nothing is installed, and no package script runs."""

import shlex
import subprocess
from pathlib import Path

from tests.node.cache import CACHE, cached, locked

_UNUSED = ("doc", "info", "lintian", "locale", "man")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert not done.returncode, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


def debian_root(name, packages):
    """A folder with these packages and all that they depend on, from this machine's apt sources."""

    def build(folder):
        for merged in ("bin", "sbin", "lib", "lib64"):
            (folder / "usr" / merged).mkdir(parents=True)
            (folder / merged).symlink_to(f"usr/{merged}")
        with locked("apt"):
            files = _download(packages)
        for package in files:
            _unpack(package, folder)
        if (folder / "usr/bin/python3").exists():
            compile_python(folder, folder / "usr/lib/python3.11", folder / "usr/lib/python3")

    return cached(name, [packages], build)


def program(root, path):
    """The command that runs a root's program on this machine, with the root's own libraries."""
    libraries = root / "usr/lib/x86_64-linux-gnu"
    return [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries, root / path]


def compile_python(root, *folders):
    """Write the bytecode that a guest would otherwise spend minutes on."""
    python = program(root, "usr/bin/python3")
    options = ("-qq", "--invalidation-mode=unchecked-hash", "-f")
    # Its status is ignored: any large library has a few files that are not Python 3.11.
    subprocess.run(
        [*python, "-m", "compileall", *options, *folders], env={"PYTHONHOME": root / "usr"}
    )


def _download(packages):
    """The files of the packages. Apt works in a folder of ours, as if nothing were installed."""
    state = CACHE / "apt"
    for folder in ("lists/partial", "archives/partial"):
        (state / folder).mkdir(parents=True, exist_ok=True)
    (state / "status").touch()
    apt = ["apt-get", "-qq", f"-oDir::State={state}", f"-oDir::State::status={state}/status"]
    apt += [f"-oDir::Cache={state}", "-oDebug::NoLocking=true"]
    run(*apt, "update")
    install = ["install", "--download-only", "--no-install-recommends", *packages]
    run(*apt, *install)
    # With another, empty folder for the archives, it lists every file, fetched before or not.
    (state / "none/partial").mkdir(parents=True, exist_ok=True)
    listing = run(*apt, "-oDir::Cache::archives=none", "--print-uris", *install)
    return [state / "archives" / line.split()[1] for line in listing.splitlines()]


def _unpack(package: Path, root: Path):
    tar = ["tar", "-x", "-C", str(root), "--keep-directory-symlink"]
    tar += ["--no-same-owner", "--no-same-permissions"]
    tar += [f"--exclude=./usr/share/{folder}" for folder in _UNUSED]
    pipeline = f"dpkg-deb --fsys-tarfile {shlex.quote(str(package))} | {shlex.join(tar)}"
    run("bash", "-o", "pipefail", "-c", pipeline, umask=0o022)
