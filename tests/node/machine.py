"""A QEMU guest. The kubelet, containerd, Buildah and kube-proxy run in one, and never outside."""

import shlex
import shutil
import socket

from lahar.sandbox.process import Child
from tests.node.disks import GUEST, make_disk, populate, system, tool, tools_root

_KERNEL_OPTIONS = " ".join(
    [
        "root=/dev/nvme0n1 rootwait rw init=/init console=ttyS0 quiet net.ifnames=0 no_timer_check",
        # QEMU translates a program anew for each address at which it is loaded.
        "norandmaps",
        # A busy host makes the kernel distrust this clock, and the others are far slower to read.
        "tsc=reliable",
        # Go's runtime takes naps of microseconds, and each would cost an emulated interrupt.
        "highres=off",
        "mitigations=off audit=0 init_on_alloc=0",
    ]
)


def prepare(directory, script, **settings):
    """A folder that the guest will see as /given, with `script` to run and variables for it."""
    given = directory / "given"
    shutil.copytree(GUEST, given, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(GUEST / script, given / "main.sh")
    lines = (f"{name}={shlex.quote(str(value))}\n" for name, value in settings.items())
    populate(given, {"settings": "".join(lines)})
    return given


def drive(file, keep_changes=False):
    changes = "snapshot=off" if keep_changes else "snapshot=on"
    return ["-drive", f"file={file},if=virtio,format=raw,cache=unsafe,{changes}"]


def boot(directory, *devices):
    """Start the guest that was prepared in `directory`. Its console goes to console.log there.

    It has no network but what `devices` give it. Their first drive becomes its /var/lib.
    """
    given = make_disk(directory / "given.img", directory / "given", "2G")
    shutil.rmtree(directory / "given")
    tools = tools_root()
    modules = f"QEMU_MODULE_DIR={tools}/usr/lib/x86_64-linux-gnu/qemu"
    command = ["nice", "-n", "5", "env", modules, *tool("usr/bin/qemu-system-x86_64")]
    command += ["-L", tools / "usr/share/qemu", "-L", tools / "usr/share/seabios"]
    # One CPU, because emulating several costs each of them barriers and locks.
    command += ["-accel", "tcg", "-cpu", "Nehalem", "-smp", "1", "-m", "3072"]
    command += ["-nodefaults", "-display", "none", "-serial", "stdio"]
    command += ["-monitor", "unix:monitor,server,nowait"]
    command += ["-kernel", system() / "kernel", "-append", _KERNEL_OPTIONS]
    command += ["-drive", f"file={system()}/root.img,if=none,id=root,format=raw,snapshot=on"]
    command += ["-device", "nvme,drive=root,serial=root", *drive(given), *devices]
    return Child(command, directory / "console.log", directory)


def tell_monitor(directory, *commands):
    """Give commands to the monitor of the guest in `directory`, and wait until it has run them."""
    with socket.socket(socket.AF_UNIX) as monitor:
        monitor.settimeout(60)
        monitor.connect(str(directory / "monitor"))
        monitor.sendall("".join(f"{command}\n" for command in commands).encode())
        heard = b""
        while heard.count(b"(qemu) ") <= len(commands):
            more = monitor.recv(4096)
            assert more, f"QEMU has gone; it said {heard}"
            heard += more
