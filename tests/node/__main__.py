"""Keeps the nodes up, for reruns of single tests."""

import argparse
import signal
from pathlib import Path

from tests.node.images import lahar_disk, workload_disk
from tests.node.plane import plane_with_nodes

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="a new folder for their files and logs")
    parser.add_argument("--with-image", action="store_true", help="as test_chart.py needs")
    options = parser.parse_args()
    options.directory.mkdir()
    disk = lahar_disk() if options.with_image else workload_disk()
    with plane_with_nodes(options.directory, disk) as plane:
        print(f"export LAHAR_NODES={plane.directory} KUBECONFIG={plane.kubeconfig}", flush=True)
        endings = {signal.SIGINT, signal.SIGTERM}
        signal.pthread_sigmask(signal.SIG_BLOCK, endings)
        signal.sigwait(endings)
