"""Sets up `.venv` when it is missing or stale, then runs a task in it.

python3 dev.py lahar ARGS...   the command line
python3 dev.py test            linters and tests, real API server included
python3 dev.py quick           the tests that take seconds
python3 dev.py node            the tests on real nodes, in virtual machines: see docs/real-node.md
python3 dev.py lint            Ruff, mypy and import-linter
"""

import hashlib
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
LINT = [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]]


def run(program: str, *arguments: str, cwd: Path | None = ROOT) -> None:
    status = subprocess.run([VENV / "bin" / program, *arguments], cwd=cwd).returncode
    if status:
        sys.exit(status)


def set_up() -> None:
    inputs = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    stamp = VENV / f"installed-{hashlib.sha256(inputs).hexdigest()[:16]}"
    if stamp.exists():
        return
    print("Installing Lahar and its dependencies into .venv", file=sys.stderr)
    venv.create(VENV, with_pip=True, symlinks=True)
    pip = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    run("python", *pip, "--constraint", "constraints.txt", "--editable", ".[dev]")
    for stale in VENV.glob("installed-*"):
        stale.unlink()
    stamp.touch()


def main(task: str = "", *arguments: str) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 (this runs before pip can check)
        sys.exit("Lahar needs Python 3.11 or newer")
    tasks = {
        "lahar": [["lahar", *arguments]],
        "lint": LINT,
        "node": [["pytest", "tests/node", "--verbose", *arguments]],
        "quick": [["pytest", "-n", "auto", "-m", "not cluster and not slow", *arguments]],
        # One more worker than a small machine has cores, as tests on an API server mostly wait.
        "test": [*LINT, ["pytest", "-n", "3", "--dist", "loadfile", *arguments]],
    }
    if task not in tasks:
        sys.exit(__doc__)
    set_up()
    for command in tasks[task]:
        run(*command, cwd=None if task == "lahar" else ROOT)


if __name__ == "__main__":
    main(*sys.argv[1:])
