"""The guests' disks, laid out on this machine so that the slow guests need not do it."""

import shutil
import sys
from pathlib import Path

from lahar.sandbox.binaries import conda_package
from tests.node.cache import cached
from tests.node.debian import compile_python, debian_root, program, run

GUEST = Path(__file__).with_name("guest")
FOR_THE_GUEST = [
    "--python-version=3.11",
    "--only-binary=:all:",
    *(f"--platform=manylinux_2_{glibc}_x86_64" for glibc in range(36, 16, -1)),
    "--platform=manylinux2014_x86_64",
]
"""The flags that make pip choose wheels for Debian 12."""

_PACKAGES = [
    *("linux-image-cloud-amd64", "busybox-static", "containerd", "runc"),
    *("containernetworking-plugins", "iptables", "iproute2", "kmod", "mount", "util-linux"),
    *("dash", "socat", "buildah", "python3", "python3-grpcio", "openmpi-bin", "python3-mpi4py"),
    *("openssh-server", "openssh-client", "netbase"),
]
_PROGRAMS = {
    "kubelet": "kubernetes-node==1.34.3",
    "kube-proxy": "kubernetes-node==1.34.3",
    "coredns": "coredns==1.8.4",
}
_TORCH = "torch==2.13.0"

# What the packages' scripts would have made.
_FILES = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\n",
    "etc/group": "root:x:0:\n",
    "etc/hosts": "127.0.0.1 localhost\n",
    "etc/resolv.conf": "",
    "etc/machine-id": "0123456789abcdef0123456789abcdef\n",
    "etc/inittab": "",
}
_LINKS = {
    "var/run": "/run",
    "usr/bin/mpirun": "orterun",
    **{
        f"usr/sbin/{family}{verb}": "xtables-nft-multi"
        for family in ("iptables", "ip6tables")
        for verb in ("", "-save", "-restore")
    },
}
_FOLDERS = ("busybox", "dev", "given", "opt/torch", "proc", "root", "run", "sys", "tmp", "var/tmp")


def tool(path):
    """The command that runs one of QEMU, socat, e2fsprogs and kmod on this machine."""
    return program(tools_root(), path)


def tools_root():
    return debian_root("tools", ["qemu-system-x86", "socat", "e2fsprogs", "kmod"])


def node_root():
    return debian_root("node-root", _PACKAGES)


def make_disk(disk, folder, size):
    """Write an ext4 image of the folder. The file is sparse, so room to spare costs nothing."""
    config = {"MKE2FS_CONFIG": tools_root() / "etc/mke2fs.conf"}
    run(*tool("usr/sbin/mke2fs"), "-q", "-t", "ext4", "-d", folder, disk, size, env=config)
    return disk


def populate(root, files=None, links=None, folders=()):
    """Add text files, symbolic links and empty folders, each given by its path under `root`."""
    for name in folders:
        (root / name).mkdir(parents=True, exist_ok=True)
    for name in (files or {}) | (links or {}):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).unlink(missing_ok=True)  # it may be a hard link into the cache
    for name, text in (files or {}).items():
        (root / name).write_text(text)
    for name, target in (links or {}).items():
        (root / name).symlink_to(target)


def busybox_links(folder):
    applets = run(node_root() / "usr/bin/busybox", "--list").split()
    return {f"{folder}/{name}": "/usr/bin/busybox" for name in applets if name != "busybox"}


def system():
    """A folder with every guest's `kernel` and `root.img`."""

    def build(folder):
        root = folder / "root"
        run("cp", "-al", node_root(), root)
        populate(root, _FILES, _LINKS | busybox_links("busybox"), _FOLDERS)
        shutil.copy(GUEST / "init", root)
        for name, package in _PROGRAMS.items():
            shutil.copy(conda_package(package) / "bin" / name, root / "usr/bin")
        (kernel,) = root.glob("boot/vmlinuz-*")
        shutil.copy(kernel, folder / "kernel")
        # kmod is the program that it is called as.
        (folder / "depmod").symlink_to(tools_root() / "usr/bin/kmod")
        run(*tool(folder / "depmod"), "-b", root, kernel.name.removeprefix("vmlinuz-"))
        make_disk(folder / "root.img", root, "8G")
        shutil.rmtree(root)

    inputs = [node_root(), GUEST / "init", _PROGRAMS, _FILES, _LINKS, _FOLDERS]
    return cached("system", inputs, build)


def torch_disk():
    def build(folder):
        target = folder / "torch"
        pip = [sys.executable, "-m", "pip", "install", "--no-compile", f"--target={target}"]
        run(*pip, *FOR_THE_GUEST, _TORCH)
        compile_python(node_root(), target)
        make_disk(folder / "torch.img", target, "12G")
        shutil.rmtree(target)

    return cached("torch", [_TORCH], build) / "torch.img"
