"""The images that the nodes have: Lahar's, built by Buildah in a guest, and two for workloads."""

import shutil
import sys
import tomllib
import zipfile
from pathlib import Path

from tests.node import machine
from tests.node.cache import cached
from tests.node.debian import compile_python, debian_root, run
from tests.node.disks import FOR_THE_GUEST, GUEST, busybox_links, make_disk, node_root, populate
from tests.node.oci import write_image

ROOT = Path(__file__).resolve().parents[2]
LAHAR = "localhost/lahar:built"
BUSYBOX = "localhost/busybox:12"
SKELETON = "localhost/skeleton:12"
"""Little but /etc. Its pods mount the node's /usr, which saves minutes of unpacking."""

_BASE_PACKAGES = [
    *("base-files", "dash", "coreutils", "grep"),
    *("python3", "python3-pip", "libstdc++6", "netbase"),
]
_OF_DEPENDENCIES = ("Dockerfile", ".dockerignore", "pyproject.toml", "constraints.txt")
_OF_PACKAGE = ("README.md", "src")
_RECIPE = (Path(__file__), GUEST / "build.sh")
_BUILD_SECONDS = 3 * 3600


def workload_disk():
    """A disk for a node's /var/lib, on which containerd has the workloads' images unpacked."""

    def build(folder):
        _make_empty_disk(folder)
        machine.prepare(folder, "build.sh")
        _add_workload_images(folder)
        _run_builder(folder)

    return cached("workload-images", [node_root(), *_RECIPE], build) / "images.img"


def lahar_disk():
    """The same with Lahar's image too."""

    def build(folder):
        run("cp", "--sparse=always", dependencies / "images.img", folder)
        machine.prepare(folder, "build.sh", IMAGE=LAHAR, STAGE="")
        _add_workload_images(folder)
        _add_context(folder, _OF_DEPENDENCIES + _OF_PACKAGE, compile=True)
        _run_builder(folder)

    dependencies = _dependencies()
    # Not the README, although the package holds it: a line of prose is not worth a build.
    inputs = [dependencies, ROOT / "src", node_root(), *_RECIPE]
    return cached("lahar-image", inputs, build) / "images.img"


def _dependencies():
    """The disk as it is after the Dockerfile's first stage, from which every later build starts."""

    def build(folder):
        _make_empty_disk(folder)
        stage = {"IMAGE": "localhost/dependencies:built", "STAGE": "dependencies"}
        given = machine.prepare(folder, "build.sh", **stage)
        _write_base(given / "base", folder / "base")
        _add_context(folder, _OF_DEPENDENCIES, compile=False)  # the wheels have their bytecode
        _run_builder(folder)

    inputs = [_base_root(), _wheels(), *(ROOT / name for name in _OF_DEPENDENCIES)]
    return cached("dependencies", inputs, build)


def _make_empty_disk(folder):
    (folder / "empty").mkdir()
    make_disk(folder / "images.img", folder / "empty", "8G")


def _add_workload_images(folder):
    _write_busybox(folder / "given/images/busybox", folder / "busybox")
    _write_skeleton(folder / "given/images/skeleton", folder / "skeleton")


def _add_context(folder, names, compile):
    given = folder / "given"
    shutil.copytree(_wheels(), given / "wheels")
    pip = f"[install]\nno-index = true\nfind-links = /wheels\ncompile = {compile}\n"
    populate(given, {"wheels/pip.conf": pip}, folders=["context"])
    run("cp", "-r", *(ROOT / name for name in names), given / "context")


def _run_builder(folder):
    guest = machine.boot(folder, *machine.drive(folder / "images.img", keep_changes=True))
    try:
        guest.process.wait(_BUILD_SECONDS)
    finally:
        guest.stop()
    assert "the build ended with status 0" in guest.output(), guest.output()[-4000:]
    (folder / "given.img").unlink()


def _wheels():
    """What pip would fetch during the build, since the guest reaches no index."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wanted = project["project"]["dependencies"] + project["build-system"]["requires"]

    def build(folder):
        pip = [sys.executable, "-m", "pip", "download", f"--dest={folder}", *FOR_THE_GUEST]
        run(*pip, f"--constraint={ROOT / 'constraints.txt'}", *wanted)
        for wheel in list(folder.glob("*.whl")):
            _add_bytecode(wheel)

    return cached("wheels", [wanted, ROOT / "constraints.txt", _base_root()], build)


def _add_bytecode(wheel):
    """Compile the wheel and store it uncompressed. Python is some 40 times slower in a guest."""
    unpacked = wheel.with_suffix("")
    shutil.unpack_archive(wheel, unpacked, "zip")
    compile_python(_base_root(), unpacked)
    with zipfile.ZipFile(wheel, "w") as archive:
        for file in sorted(unpacked.rglob("*")):
            archive.write(file, file.relative_to(unpacked))
    shutil.rmtree(unpacked)


def _base_root():
    return debian_root("python-root", _BASE_PACKAGES)


def _write_base(layout, root):
    """Debian's Python in place of python:3.11-slim, with a pip that is set up from /wheels."""
    run("cp", "-al", _base_root(), root)
    files = {
        "etc/passwd": "root:x:0:0::/root:/bin/sh\n",
        "etc/group": "root:x:0:\n",
    }
    links = {"usr/local/bin/python": "/usr/bin/python3", "etc/pip.conf": "/wheels/pip.conf"}
    populate(root, files, links)
    (root / "usr/lib/python3.11/EXTERNALLY-MANAGED").unlink()
    write_image(layout, "python:3.11-slim", root)
    shutil.rmtree(root)


def _write_busybox(layout, root):
    populate(root, links=busybox_links("usr/bin") | {"bin": "usr/bin"}, folders=["tmp"])
    shutil.copy(node_root() / "usr/bin/busybox", root / "usr/bin")
    # With no command of its own, it is every pod's sandbox.
    write_image(layout, BUSYBOX, root, Cmd=["sleep", "inf"])
    shutil.rmtree(root)


def _write_skeleton(layout, root):
    files = {
        "etc/passwd": "root:x:0:0::/root:/bin/sh\nsshd:x:100:100::/run/sshd:/bin/false\n",
        "etc/group": "root:x:0:\n",
    }
    links = {name: f"usr/{name}" for name in ("bin", "sbin", "lib", "lib64")}
    populate(root, files, links, ["usr", "root", "run/sshd", "tmp"])
    shutil.copytree(node_root() / "etc/openmpi", root / "etc/openmpi")
    write_image(layout, SKELETON, root)
    shutil.rmtree(root)
