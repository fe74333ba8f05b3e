"""`python -m tests.node DIRECTORY` keeps the nodes up, for reruns of single tests."""

import signal
import sys
from pathlib import Path

from tests.node.plane import plane_with_nodes

if __name__ == "__main__":
    with plane_with_nodes(Path(sys.argv[1]).absolute()) as plane:
        print(f"export LAHAR_NODES={plane.directory} KUBECONFIG={plane.kubeconfig}", flush=True)
        endings = {signal.SIGINT, signal.SIGTERM}
        signal.pthread_sigmask(signal.SIG_BLOCK, endings)
        signal.sigwait(endings)
