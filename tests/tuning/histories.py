"""Small histories whose best configuration is known, and ways to run `lahar tune` on them."""

import json
import sys
from pathlib import Path

from tests.builders import job, node
from tests.cli.terminal import Terminal

HOUR, DAY = 3600, 86400
MAIN = [sys.executable, "-c", "from lahar.cli.app import main; main()"]
lahar = Terminal()


def save(name, *content):
    text = content[0] if isinstance(content[0], str) else json.dumps(content)
    Path(name).write_text(text, encoding="utf-8")


def whole_node(name, at, seconds, **more):
    return job(name, gpus=8, at=at, run_for=seconds, limit=seconds, **more)


def busy_day(day, short=60):
    """While one job runs, a long and then a short one arrive. The short one should go first."""
    start = day * DAY
    return [
        whole_node(f"first-{day}", start, 600),
        whole_node(f"long-{day}", start + 10, HOUR),
        whole_node(f"short-{day}", start + 20, short),
    ]


def quiet_day(day):
    return [whole_node(f"alone-{day}-{n}", day * DAY + n * HOUR, 60) for n in range(3)]


def save_history(days):
    save("history.json", node("n1", gpus=8), list(days))


def tune(options=""):
    return json.loads(lahar(f"tune history.json -o json --workers 1 {options}"))


def changes_of(result, number):
    return next(each["changes"] for each in result["configs"] if each["config"] == number)
