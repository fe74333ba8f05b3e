"""The plugin numa-aware on a real API server."""

import yaml

from lahar.api.crds import crds
from lahar.api.numa import Numatopology
from lahar.api.scheduling import PodGroup
from tests.builders import job, node, priority_class, task
from tests.cli.terminal import Terminal
from tests.live import eventually
from tests.numa import SINGLE, cpus, numa_config, pinned, topology


def test_it_runs_without_the_crd_then_preempts_for_a_cell(cluster):
    cluster.remove_crd("numatopologies.nodeinfo.volcano.sh")
    cluster.create(node("n1", cpu=10), [priority_class(f"priority-{n}", n) for n in (1, 2, 9)])
    cluster.configure(numa_config("enqueue, allocate, preempt"))
    cluster.start_kubelet()
    cluster.run_lahar()

    brief = {"terminationGracePeriodSeconds": 1}
    cluster.create(pinned("cheap", 2, priority=1, **brief), pinned("dear", 2, priority=2, **brief))
    cluster.wait_until_bound("", 2)
    wide = task(spec={"topologyPolicy": SINGLE}, **cpus(6))
    cluster.create(job("urgent", wide, priority=9))
    eventually(lambda: "no Numatopology" in str(cluster.list(PodGroup)))

    # Six CPUs are free, but only four of them in the one cell that is large enough.
    cluster.use_crds(crds())
    report = topology("n1", 6, 4, free="2-7", listed={"dear": "0-1", "cheap": "8-9"})
    cluster.create(report)

    cluster.wait_until_bound("urgent")
    assert sorted(cluster.placements()) == ["cheap", "urgent-w-0"]
    saved = yaml.safe_load_all(Terminal(cluster.kubeconfig).invoke("snapshot").stdout)
    kept = [each["spec"] for each in saved if each["kind"] == Numatopology.resource.kind]
    assert kept == [report["spec"]]
