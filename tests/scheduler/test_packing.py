"""The plugins `fragmentation`, `resource-strategy-fit` and `task-topology`."""

from benchmarks import openb
from tests.builders import GPU, cluster, config, job, node, nodes, plugin, pod, simulate, task


def using(name, arguments=None):
    return config("enqueue, allocate", ["gang", "predicates", plugin(name, arguments)])


def test_fragmentation_keeps_a_node_whole_once_it_has_seen_large_pods():
    sim = cluster(nodes(2, gpus=8), pod("p", node="n2", gpus=1), config=using("fragmentation"))
    sim.start(job("large", gpus=8, run_for=5)).run(60)
    assert sim.start(job("small", gpus=1)).nodes("small") == {"n2"}


def test_fragmentation_leaves_gpus_the_cpu_that_they_need():
    fleet = [node("n1", cpu=16, gpus=2), node("n2", cpu=64, gpus=2)]
    sim = cluster(fleet, config=using("fragmentation"))
    sim.start(job("usual", pods=2, cpu=8, gpus=1, run_for=5)).run(60)
    assert sim.start(job("no-gpu", cpu=12)).nodes("no-gpu") == {"n2"}


def test_fragmentation_pairs_shares_that_fill_a_card():
    fleet = [{"cpu_milli": "64000", "memory_mib": "65536", "gpu": "2", "model": "T4"}] * 20
    pods = [
        {"cpu_milli": "1000", "memory_mib": "1", "num_gpu": "1", "gpu_milli": share}
        for share in ("300", "700") * 4
    ]
    assert openb.run(fleet, pods, "fragmentation", seed=1).at_130 >= 97


def test_sra_keeps_other_pods_off_scarce_nodes():
    setting = using("resource-strategy-fit", {"sra": {"enable": True, "resources": GPU}})
    sim = simulate(node("n1", gpus=8), node("n2"), job("j", cpu=1), config=setting)
    assert sim.nodes("j") == {"n2"}


def test_proportional_keeps_cpu_for_idle_gpus():
    rule = {"enable": True, "resources": GPU, "resourceProportion": {f"{GPU}.cpu": 4}}
    setting = using("resource-strategy-fit", {"proportional": rule})
    sim = simulate(node("n1", cpu=11, gpus=2), job("j", pods=5, minimum=1, cpu=1), config=setting)
    assert sim.running("j") == 3


def test_a_pod_chooses_its_own_strategy():
    marks = {
        "volcano.sh/resource-strategy-scoring-type": "MostAllocated",
        "volcano.sh/resource-strategy-weight": '{"cpu": 2}',
    }
    packed = job("j", cpu=1, pod_annotations=marks)
    setting = using("resource-strategy-fit")
    assert simulate(nodes(2), pod("p", node="n2", cpu=8), packed, config=setting).nodes("j") == {
        "n2"
    }


def test_workers_share_themselves_out_among_their_servers():
    marks = {
        "volcano.sh/task-topology-affinity": "ps,w",
        "volcano.sh/task-topology-anti-affinity": "ps",
    }
    train = job("j", task("w", 4, cpu=1), task("ps", 2, cpu=1), annotations=marks)
    sim = simulate(nodes(4), train, config=using("task-topology"))
    servers = [sim.node(f"j-ps-{n}") for n in range(2)]
    assert servers[0] != servers[1]
    assert sorted(sim.node(f"j-w-{n}") for n in range(4)) == sorted(servers * 2)
