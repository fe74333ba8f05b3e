"""The Helm chart, rendered by the real Helm."""

import copy
import subprocess
from functools import cache
from pathlib import Path

import yaml

from lahar.sandbox.binaries import binary

CHART = Path(__file__).resolve().parents[1] / "chart"
NAMESPACE = "volcano-system"
PARTS = ("scheduler", "controllers", "webhook")


def helm(*arguments, check=True):
    result = subprocess.run([binary("helm"), *map(str, arguments)], capture_output=True, text=True)
    assert not (check and result.returncode), result.stderr
    return result


def rendered(*values, release="lahar", namespace=NAMESPACE):
    """The chart's objects but the CRDs and hooks, with each of `values` passed to `--set`."""
    return copy.deepcopy(_render(release, namespace, values))


def only(kind, objects):
    (found,) = (each for each in objects if each["kind"] == kind)
    return found


def arguments_of(objects):
    return only("Deployment", objects)["spec"]["template"]["spec"]["containers"][0]["args"]


def rights(*parts):
    """The cluster-wide rights with only these parts enabled."""
    values = (f"{part}.enabled={str(part in parts).lower()}" for part in PARTS)
    return {
        (verb, group, resource)
        for rule in only("ClusterRole", rendered("createUserRoles=false", *values))["rules"]
        for verb in rule["verbs"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
    }


@cache
def _render(release, namespace, values):
    sets = (f"--set={value}" for value in ("createCrds=false", *values))
    text = helm("template", release, CHART, f"--namespace={namespace}", "--no-hooks", *sets).stdout
    return list(filter(None, yaml.load_all(text, yaml.CSafeLoader)))
