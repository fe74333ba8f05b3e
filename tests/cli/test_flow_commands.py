"""`lahar jobflow` and `lahar jobtemplate` on a real API server."""

import json

import pytest
import yaml

from tests.admission.manifests import job_flow, job_template
from tests.cli.terminal import Terminal
from tests.live import eventually


@pytest.mark.parametrize(("noun", "make"), [("jobflow", job_flow), ("jobtemplate", job_template)])
def test_create_show_and_delete(cluster, noun, make):
    lahar = Terminal(cluster.kubeconfig)
    file = yaml.dump_all([make("a"), make("b")])
    lahar(f"{noun} create -f -", stdin=file)
    lahar(f"{noun} create -n kube-public -f -", stdin=yaml.dump(make("c")))
    assert [row["Name"] for row in lahar.table(f"{noun} list --all-namespaces")] == ["a", "b", "c"]
    assert [row["Namespace"] for row in lahar.table(f"{noun} get -N a")] == ["default"]
    assert [row["Namespace"] for row in lahar.table(f"{noun} get kube-public/c")] == ["kube-public"]
    assert yaml.safe_load(lahar(f"{noun} describe -N b"))["kind"].lower() == noun
    assert len(json.loads(lahar(f"{noun} describe -o json"))["items"]) == 2
    assert "either --name or --file" in lahar.error(f"{noun} delete")
    lahar(f"{noun} delete -f -", stdin=file)
    lahar(f"{noun} delete -n kube-public -N c")
    assert lahar(f"{noun} list -A") == "No resources found\n"


def test_a_missing_crd_is_explained(cluster):
    cluster.remove_crd("jobflows.flow.volcano.sh")
    lahar = Terminal(cluster.kubeconfig)
    eventually(lambda: lahar.invoke("jobflow list").exit_code)
    assert "lahar crds" in lahar.error("jobflow list")
