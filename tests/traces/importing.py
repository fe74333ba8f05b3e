"""Runs `lahar import`, and shows its output in short."""

import json

from lahar.api.duration import parse_duration
from tests.cli.terminal import Terminal

lahar = Terminal()


def imported(line, text):
    return [json.loads(each) for each in lahar(f"import {line} -", stdin=text).splitlines()]


def said(line, text):
    """What a successful import says on standard error."""
    result = lahar.invoke(f"import {line} -", stdin=text)
    assert result.exit_code == 0, result.exception
    return result.stderr


def refusal(line, text):
    return lahar.error(f"import {line} -", stdin=text)


def replayed(line, text, *options):
    manifests = lahar(f"import {line} -", stdin=text)
    return json.loads(lahar("simulate - --validate -o json", *options, stdin=manifests))


def jobs(line, text):
    """The facts of each Job, by the name that the log gives it."""
    found = {}
    for job in (each for each in imported(line, text) if each["kind"] == "Job"):
        marks = {key.partition("/")[2]: n for key, n in job["metadata"]["annotations"].items()}
        templates = [task["template"] for task in job["spec"]["tasks"]]
        marks |= {
            k.partition("/")[2]: n for k, n in templates[0]["metadata"]["annotations"].items()
        }
        for key in {"submit-at", "delete-at", "time-limit", "run-for"} & marks.keys():
            marks[key] = parse_duration(marks[key])
        name = marks.pop("display-name", job["metadata"]["name"])
        found[name] = marks | {
            "recorded": json.loads(marks.get("recorded", "null")),
            "queue": job["spec"].get("queue"),
            "pods": [
                (task["replicas"], task["template"]["spec"]["containers"][0]["resources"]["limits"])
                for task in job["spec"]["tasks"]
            ],
            "model": templates[0]["spec"].get("nodeSelector", {}).get("nvidia.com/gpu.product"),
        }
    return found
