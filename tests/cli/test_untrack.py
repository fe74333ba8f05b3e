"""`lahar pod untrack` on a real API server."""

import os
import re
import subprocess

from lahar.api.pod import Pod
from lahar.api.tracking import TRACKING
from lahar.sandbox.binaries import binary
from tests.builders import pod
from tests.chart import CHART
from tests.cli.terminal import Terminal
from tests.proxy import Proxy, refusal


def tracked_pod(name, *more, **metadata):
    manifest = pod(name)
    manifest["metadata"] |= {"finalizers": [*more, TRACKING], **metadata}
    return manifest


def finalizers(cluster):
    return {
        each["metadata"]["name"]: each["metadata"].get("finalizers") for each in cluster.list(Pod)
    }


def test_only_our_finalizer_goes_in_every_namespace(bare_cluster):
    cluster = bare_cluster
    cluster.create(tracked_pod("stuck"), tracked_pod("shared", "example.com/x"), pod("plain"))
    cluster.create(tracked_pod("elsewhere", namespace="kube-public"))
    cluster.delete(Pod, "stuck")
    lahar = Terminal(cluster.kubeconfig)

    assert [lahar("pod untrack").split()[-1] for _ in range(2)] == ["3", "0"]
    assert finalizers(cluster) == {"shared": ["example.com/x"], "plain": None, "elsewhere": None}


def test_a_pod_that_keeps_it_is_named_and_holds_up_no_other(bare_cluster, monkeypatch):
    monkeypatch.setattr("lahar.kube.untracking._PAUSE_SECONDS", 0)
    bare_cluster.create(tracked_pod("denied"), tracked_pod("fine"))
    proxy = Proxy(bare_cluster, admin=True)

    async def deny(request):
        return refusal(403, "a policy") if request.path.endswith("/denied") else None

    proxy.intercept = deny

    assert "default/denied: a policy" in Terminal(proxy.kubeconfig).error("pod untrack")
    assert finalizers(bare_cluster) == {"denied": [TRACKING], "fine": None}


def test_the_manuals_way_with_only_kubectl_works(bare_cluster, tmp_path):
    bare_cluster.create(tracked_pod("p", "example.com/x", labels={"volcano.sh/job-name": "j"}))
    manual = (CHART.parent / "docs" / "install.md").read_text()
    script = re.search(r"only kubectl:\s*```sh\n(.*?)```", manual, re.DOTALL)[1]
    path = f"{binary('kubectl').parent}:{os.defpath}"
    env = {"PATH": path, "HOME": tmp_path, "KUBECONFIG": bare_cluster.kubeconfig}

    subprocess.run(script, shell=True, env=env, check=True)

    assert finalizers(bare_cluster) == {"p": ["example.com/x"]}
