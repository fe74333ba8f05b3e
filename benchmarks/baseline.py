"""Runs Python on this checkout or on an earlier commit of it, and measures the run."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
FIRST_RELEASE = "50d1f2a"
_LAHAR = "from lahar.cli.app import main; main()"


class Usage(NamedTuple):
    seconds: float
    """CPU time, start-up included."""
    peak_mib: float
    output: bytes


class Tree:
    """A copy of the project. All copies use this interpreter and its packages."""

    def __init__(self, root: Path, scratch: Path) -> None:
        self._root = root
        self._environment = os.environ | {
            "PYTHONPATH": f"{root / 'src'}{os.pathsep}{root}",
            "PYTHONPYCACHEPREFIX": str(scratch / "bytecode"),
            "PYTHONDONTWRITEBYTECODE": "",
        }
        # So that no measured run has to compile it.
        self.lahar("simulate", root / "examples" / "shared-cluster", "-o", "json")

    @staticmethod
    def of_commit(commit: str, scratch: Path) -> "Tree":
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", commit])
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(scratch / "baseline", filter="data")
        return Tree(scratch / "baseline", scratch)

    def lahar(self, *arguments: str | Path) -> Usage:
        return self.python(_LAHAR, *arguments)

    def python(self, code: str, *arguments: str | Path) -> Usage:
        command = [sys.executable, "-c", code, *arguments]
        process = subprocess.Popen(
            command, cwd=self._root, env=self._environment, stdout=subprocess.PIPE
        )
        assert process.stdout
        with process.stdout:
            output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise SystemExit(f"{code} failed with status {process.returncode}")
        return Usage(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output)
