"""Child processes that cannot outlive us."""

import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path

LOOPBACK = "127.0.0.1"


class Child:
    """A program whose output goes to `log`. It is killed when this process ends, in any way."""

    def __init__(self, command: Sequence[str | Path], log: Path, cwd: Path | None = None) -> None:
        self.name = Path(command[0]).name
        self.log = log
        # In sessions of their own, so that Ctrl-C reaches only us and we stop them in order.
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=cwd,
                start_new_session=True,
            )
        # Only we hold this pipe open, so the read ends when we do, even by SIGKILL.
        self._reaper = subprocess.Popen(
            ["/bin/sh", "-c", 'read _; kill -KILL "$0"', str(self.process.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def running(self) -> bool:
        if self.process.poll() is None:
            return True
        self._stop_reaper()
        return False

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def log_tail(self) -> str:
        return "\n".join([f"The end of {self.log.name}:", *self.output().splitlines()[-10:]])

    def stop(self, grace: float = 0) -> int:
        """End it, with SIGTERM first if it is given `grace` seconds. Returns its exit status."""
        if grace:
            self.process.terminate()
        try:
            self.process.wait(grace)
        except subprocess.TimeoutExpired:
            self.process.kill()
        self._stop_reaper()
        return self.process.wait()

    def _stop_reaper(self) -> None:
        """Stop the process that would kill the child, as the child's pid may now be reused."""
        if self._reaper.returncode is None:
            self._reaper.kill()
            self._reaper.communicate()


def free_port() -> int:
    """Return a free port. It is left in TIME_WAIT, so that nobody else is given it for a minute."""
    with socket.create_server((LOOPBACK, 0)) as probe:
        port: int = probe.getsockname()[1]
        with socket.create_connection((LOOPBACK, port)):
            probe.accept()[0].close()  # the side that closes first is left in TIME_WAIT
        return port
