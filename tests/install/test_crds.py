"""Lahar's CRDs against Volcano's, and on a real API server."""

import pytest
import yaml
from typer.testing import CliRunner

from lahar.api.batch import Job
from lahar.api.crds import crds
from lahar.cli.app import app
from lahar.kube.transport import ApiError
from tests.admission.manifests import container, job, task
from tests.live import volcano_crds

NAMES = [crd["metadata"]["name"] for crd in crds()]


def pair(name):
    ours, theirs = (
        next(crd["spec"] for crd in source if crd["metadata"]["name"] == name)
        for source in (crds(), volcano_crds())
    )
    return ours, theirs


def lost(theirs, ours, path=""):
    """What `theirs` keeps or fills in, and `ours` would prune, refuse or leave unset."""
    if theirs.get("type") != ours.get("type"):
        yield f"{path}: type"
    if theirs.get("default") != ours.get("default") and ".template." not in path:
        yield f"{path}: default"
    if not set(theirs.get("enum", ours.get("enum", []))) <= set(
        ours.get("enum", theirs.get("enum", []))
    ) or ("enum" in ours and "enum" not in theirs):
        yield f"{path}: enum"
    if not set(ours.get("required", [])) <= set(theirs.get("required", [])):
        yield f"{path}: required"
    for name, inner in theirs.get("properties", {}).items():
        if name in ours.get("properties", {}):
            yield from lost(inner, ours["properties"][name], f"{path}.{name}")
        elif not ours.get("x-kubernetes-preserve-unknown-fields"):
            yield f"{path}.{name}: pruned"
    for key in ("items", "additionalProperties"):
        if key in theirs and key in ours:
            yield from lost(theirs[key], ours[key], f"{path}[]")


@pytest.mark.parametrize("name", [name for name in NAMES if name.endswith("volcano.sh")])
def test_a_crd_keeps_every_name_field_and_default_of_volcanos(name):
    ours, theirs = pair(name)
    assert [ours[key] for key in ("group", "names", "scope")] == [
        theirs[key] for key in ("group", "names", "scope")
    ]
    (ours,), (theirs,) = ours["versions"], theirs["versions"]
    assert (ours["name"], ours["subresources"]) == (theirs["name"], theirs.get("subresources", {}))
    assert list(lost(*(each["schema"]["openAPIV3Schema"] for each in (theirs, ours)))) == []
    columns = [each["jsonPath"] for each in theirs.get("additionalPrinterColumns", [])]
    assert [each["jsonPath"] for each in ours["additionalPrinterColumns"]][
        : len(columns)
    ] == columns


def test_the_printed_crds_apply_with_kubectl(cluster):
    printed = CliRunner().invoke(app, ["crds"]).stdout
    assert list(yaml.load_all(printed, yaml.CSafeLoader)) == crds()
    applied = cluster.kubectl("apply", "--dry-run=server", "-f", "-", stdin=printed).stdout
    assert len(applied.splitlines()) == 10


@pytest.mark.parametrize(
    ("manifest", "field"),
    [
        pytest.param(job(task(replicas="two")), "replicas", id="text for a number"),
        pytest.param(job(task(container(cpu="lots"))), "cpu", id="no quantity"),
        pytest.param(job(task(pod={"nodeSelector": {"gpu": True}})), "gpu", id="a boolean label"),
        pytest.param(job(task(pod={"tolerations": {}})), "tolerations", id="a map for a list"),
    ],
)
def test_the_server_alone_refuses_what_lahar_could_not_read(cluster, manifest, field):
    with pytest.raises(ApiError, match=field):
        cluster.create(manifest)


def test_a_misspelt_field_is_refused_but_a_pod_keeps_fields_that_lahar_does_not_know(cluster):
    refused = cluster.kubectl("create", "-f", "-", stdin=[job(minAvaliable=1)], check=False)
    assert "minAvaliable" in refused.stderr
    cluster.create(job(task(pod={"fieldOfNextYear": {"a": 1}})))
    pod = cluster.get(Job, "train")["spec"]["tasks"][0]["template"]["spec"]
    assert pod["fieldOfNextYear"] == {"a": 1}
