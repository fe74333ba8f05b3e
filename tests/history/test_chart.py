"""The recorder and the dashboard in the Helm chart."""

import json

import pytest
import yaml

from lahar.api.core import Namespace
from lahar.history.tracker import KINDS
from tests.chart import CHART, NAMESPACE, arguments_of, helm, only, rendered
from tests.install.test_chart import places

pytestmark = pytest.mark.slow


def recorder(*values):
    flags = [f"--set={each}" for each in ("recorder.enabled=true", *values)]
    text = helm("template", "h", CHART, "-n", NAMESPACE, "-s", "templates/recorder.yaml", *flags)
    return list(yaml.safe_load_all(text.stdout))


def pod_of(objects):
    return only("Deployment", objects)["spec"]["template"]


def test_it_applies_alone_and_may_only_read_what_it_records(bare_cluster):
    objects = recorder("recorder.keep=30d")
    restricted = {"pod-security.kubernetes.io/warn": "restricted"}
    bare_cluster.patch(Namespace, NAMESPACE, {"metadata": {"labels": restricted}})

    assert bare_cluster.kubectl("apply", "-f", "-", stdin=objects).stderr == ""

    *watching, identity = only("ClusterRole", objects)["rules"]
    assert {verb for rule in watching for verb in rule["verbs"]} == {"list", "watch"}
    granted = {(g, r) for rule in watching for g in rule["apiGroups"] for r in rule["resources"]}
    assert granted == places(KINDS)
    assert (identity["verbs"], identity["resourceNames"]) == (["get"], ["kube-system"])
    assert "--keep=30d" in arguments_of(objects)
    spec, claim = pod_of(objects)["spec"], only("PersistentVolumeClaim", objects)
    assert spec["volumes"][1]["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]
    assert spec["securityContext"]["fsGroup"] == spec["securityContext"]["runAsGroup"]
    selector = only("Deployment", rendered(release="h"))["spec"]["selector"]["matchLabels"]
    assert not selector.items() <= pod_of(objects)["metadata"]["labels"].items()


def test_with_a_secret_it_has_no_volume():
    objects = recorder("recorder.databaseSecret.name=db")

    (variable,) = pod_of(objects)["spec"]["containers"][0]["env"]
    assert variable["valueFrom"] == {"secretKeyRef": {"name": "db", "key": "url"}}
    assert "PersistentVolumeClaim" not in {each["kind"] for each in objects}


def test_the_dashboard_reaches_its_configmap_whole():
    (data,) = (
        each["data"]
        for each in rendered("createDashboard=true")
        if "lahar.json" in each.get("data", ())
    )
    assert json.loads(data["lahar.json"]) == json.loads((CHART / "dashboard.json").read_text())
