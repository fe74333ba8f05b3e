"""The Helm chart: that it follows the code, and that Helm installs it."""

import tomllib
from datetime import UTC, datetime

import pytest
import yaml

from lahar.admission.review import KINDS, MUTATED_KINDS
from lahar.api.batch import Job
from lahar.api.core import ConfigMap, Deployment, Namespace, Secret
from lahar.api.crds import crds
from lahar.api.kinds import group_of
from lahar.api.meta import Resource
from lahar.controllers.manager import Controllers
from lahar.kube.certificates import CONFIGURATIONS, CertificateRotator
from lahar.scheduler.engine import Scheduler
from lahar.scheduler.framework.config import ACTIONS, DEFAULT_CONFIG, parse_config
from lahar.scheduler.framework.registry import plugin_names
from tests.admission.manifests import job
from tests.builders import config
from tests.chart import CHART, NAMESPACE, PARTS, arguments_of, helm, only, rendered, rights
from tests.live import volcano_crds

pytestmark = pytest.mark.slow
CRDS = Resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
CONF = "volcano-scheduler-configmap"
VOLUME_KINDS = {
    ("", "persistentvolumes"),
    *(("storage.k8s.io", each) for each in ("storageclasses", "csinodes", "csidrivers")),
    ("storage.k8s.io", "csistoragecapacities"),
}
"""Granted for the binding of volumes, whether or not a plugin watches them."""


def watched(granted):
    return {
        right[1:] for right in granted if right[0] == "watch" and ("list", *right[1:]) in granted
    }


def places(kinds):
    return {(group_of(kind.resource.api_version), kind.resource.plural) for kind in kinds}


def test_the_chart_follows_the_code():
    stored = yaml.load_all((CHART / "crds.yaml").read_text(), yaml.CSafeLoader)
    assert list(stored) == crds(), "run: lahar crds > chart/crds.yaml"
    made = [each["spec"] for each in rendered("createCrds=true") if each["kind"] == CRDS.kind]
    assert made == [each["spec"] for each in crds()]
    shipped = (CHART / "volcano-scheduler.conf").read_text()
    assert yaml.safe_load(shipped) == yaml.safe_load(DEFAULT_CONFIG)
    version = tomllib.loads((CHART.parent / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


def test_the_controllers_may_watch_what_they_watch_and_nothing_else():
    assert watched(rights("controllers")) == places(Controllers().watches)


def test_the_scheduler_may_watch_what_it_can_be_configured_to():
    alternatives = ({"capacity"}, {"proportion"})
    configs = (
        config(", ".join(ACTIONS), sorted(set(plugin_names()) - each)) for each in alternatives
    )
    kinds = [kind for text in configs for kind in Scheduler(parse_config(text)).watches]
    granted = watched(rights("scheduler"))
    assert places(kinds) <= granted
    assert granted - places(kinds) <= VOLUME_KINDS


def test_no_part_may_list_the_clusters_secrets_or_holds_a_wildcard():
    granted = rights(*PARTS)
    assert {verb for verb, _, what in granted if what == "secrets"} == {"create", "patch", "delete"}
    assert not [right for right in granted if "*" in right]
    assert rights() == {("create", "", "events"), ("patch", "", "events")}


def test_each_kind_with_rules_has_its_webhook_and_pods_have_none():
    for verb, kinds in (("Validating", KINDS), ("Mutating", MUTATED_KINDS)):
        hooks = only(f"{verb}WebhookConfiguration", rendered())["webhooks"]
        rules = [rule for hook in hooks for rule in hook["rules"]]
        assert {(*rule["apiGroups"], *rule["resources"]) for rule in rules} == places(kinds)


def test_the_configmaps_of_a_volcano_release_with_another_name_can_be_used():
    names = {"scheduler": "vc-scheduler-configmap", "controllers": "vc-controller-configmap"}
    values = (f"{part}.configMap={name}" for part, name in names.items())
    objects = rendered("scheduler.geometriesConfigMap=", *values)

    for name in names.values():
        assert any(each.endswith(f"={NAMESPACE}/{name}") for each in arguments_of(objects))
        assert [name] in [rule.get("resourceNames") for rule in only("Role", objects)["rules"]]


def test_a_misspelt_value_is_refused():
    assert "enable" in helm("template", CHART, "--set=webhook.enable=false", check=False).stderr


def test_helm_installs_upgrades_and_removes_it_and_leaves_volcanos_things_alone(bare_cluster):
    cluster = bare_cluster
    cluster.use_crds(volcano_crds())
    volcanos = {"meta.helm.sh/release-name": "volcano", "meta.helm.sh/release-namespace": NAMESPACE}
    metadata = {"name": CONF, "namespace": NAMESPACE, "annotations": volcanos}
    data = {"volcano-scheduler.conf": "actions: allocate"}
    restricted = {"pod-security.kubernetes.io/warn": "restricted"}
    cluster.patch(Namespace, NAMESPACE, {"metadata": {"labels": restricted}})
    cluster.create(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data},
        job(),
    )

    def volcanos_things():
        own = (each for each in cluster.list(CRDS) if each["spec"]["group"].endswith("volcano.sh"))
        definitions = [(each["metadata"]["uid"], each["spec"]) for each in own]
        return definitions, cluster.get(ConfigMap, CONF, NAMESPACE), cluster.list(Job)

    before = volcanos_things()
    connection = (f"--kubeconfig={cluster.kubeconfig}", f"--namespace={NAMESPACE}")
    assert "PodSecurity" not in helm("install", "lahar", CHART, *connection).stderr
    # An upgrade must not undo what Lahar has written into the chart's objects.
    cluster.call(
        CertificateRotator(cluster.client, NAMESPACE, "lahar-webhook").reconcile(datetime.now(UTC))
    )
    secret = cluster.get(Secret, "lahar-webhook", NAMESPACE)["data"]
    helm("upgrade", "lahar", CHART, "--set=schedulerNames={a,b}", *connection)
    assert cluster.get(Secret, "lahar-webhook", NAMESPACE)["data"] == secret
    hooks = [
        hook for each in CONFIGURATIONS for hook in cluster.get(each, "lahar-webhook")["webhooks"]
    ]
    assert {hook["clientConfig"]["caBundle"] for hook in hooks} == {secret["ca.crt"]}
    assert "--scheduler-name=b" in arguments_of(cluster.list(Deployment))
    switched_off = ("upgrade", "lahar", CHART, "--set=controllers.enabled=false", *connection)
    assert "post-upgrade" in helm(*switched_off, "--dry-run=server").stdout
    assert "untrack" not in helm("template", CHART, "--set=controllers.enabled=false").stdout
    helm("uninstall", "lahar", "--no-hooks", *connection)  # no kubelet is there to run them
    assert volcanos_things() == before
    assert cluster.list(Deployment) == cluster.list(CONFIGURATIONS[0]) == []
    assert cluster.get(ConfigMap, "volcano-controller-configmap", NAMESPACE)
