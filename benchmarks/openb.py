"""How much GPU gets allocated on the openb trace, by the protocol of "Beware of Fragmentation".

    python -m benchmarks.openb ../shared/traces/openb
    python -m benchmarks.openb ../shared/traces/openb --pods gpuspec33 --policy binpack --seeds 3

Shuffled pods are offered to the real scheduler one at a time, until they have asked for 130% of
the GPUs. A pod that fits nowhere is dropped, and none ends. Cards are vGPU cards of 1000 units.
"""

import argparse
import csv
import random
import statistics
import time
from pathlib import Path
from typing import NamedTuple

from lahar.api.kinds import decode
from lahar.api.meta import Manifest, Object
from lahar.api.writes import Bind
from lahar.scheduler.engine import Scheduler
from lahar.scheduler.framework.config import parse_config

CARD = 1000
DEMAND = 130
FIRST_SEED = 42
SCHEDULING = "scheduling.volcano.sh/v1beta1"
CONFIG = """
actions: allocate
configurations: [{name: allocate, arguments: {holds: false}}]
tiers:
- plugins:
  - name: predicates
  - name: deviceshare
    arguments: {deviceshare.VGPUEnable: true, deviceshare.SchedulePolicy: binpack}
  - %s
"""
POLICIES = {
    "fragmentation": "name: fragmentation",
    "binpack": "{name: binpack, arguments: {binpack.resources: volcano.sh/vgpu-memory}}",
}
Row = dict[str, str]


class Result(NamedTuple):
    at_100: float
    at_130: float
    seconds: float


def read(path: Path) -> list[Row]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def gpu_of(pod: Row) -> int:
    return int(pod["num_gpu"]) * int(pod["gpu_milli"])


def arrivals(pods: list[Row], target: float, rng: random.Random) -> list[Row]:
    chosen = rng.sample(pods, len(pods))
    demand = sum(map(gpu_of, chosen))
    if demand > target:
        while demand > target:
            demand -= gpu_of(chosen.pop(rng.randrange(len(chosen))))
        return chosen
    while demand and (demand := demand + gpu_of(pod := rng.choice(pods))) <= target:
        chosen.append(pod)
    return chosen


def make(api_version: str, kind: str, name: str, marks: Manifest, **body: object) -> Object:
    metadata: Manifest = {"name": name, "uid": f"{kind}-{name}", **marks}
    if kind.startswith("Pod"):
        metadata["namespace"] = "default"
    return decode({"apiVersion": api_version, "kind": kind, "metadata": metadata, **body})


def node_of(row: Row, name: str) -> Object:
    gpus = int(row["gpu"])
    cards = "".join(f"{name}-{n},{CARD},{CARD},NVIDIA,true,hami-core:" for n in range(gpus))
    size = {
        "cpu": f"{row['cpu_milli']}m",
        "memory": f"{row['memory_mib']}Mi",
        "pods": 1000,
        "volcano.sh/vgpu-number": gpus * CARD,
        "volcano.sh/vgpu-memory": gpus * CARD,
    }
    marks = {
        "labels": {"model": row["model"]},
        "annotations": {"volcano.sh/node-vgpu-register": cards},
    }
    return make("v1", "Node", name, marks, status={"allocatable": size})


def pod_of(row: Row, name: str) -> Object:
    limits = {"cpu": f"{row['cpu_milli']}m", "memory": f"{row['memory_mib']}Mi"}
    if gpu_of(row):
        limits["volcano.sh/vgpu-number"] = row["num_gpu"]
        limits["volcano.sh/vgpu-memory"] = row["gpu_milli"]
    container = {"name": "main", "resources": {"limits": limits, "requests": limits}}
    spec: Manifest = {"schedulerName": "volcano", "containers": [container]}
    if models := row.get("gpu_spec"):
        term = {"key": "model", "operator": "In", "values": sorted(set(models.split("|")))}
        required = {"nodeSelectorTerms": [{"matchExpressions": [term]}]}
        affinity = {"requiredDuringSchedulingIgnoredDuringExecution": required}
        spec["affinity"] = {"nodeAffinity": affinity}
    marks = {"annotations": {"scheduling.k8s.io/group-name": name}}
    return make("v1", "Pod", name, marks, spec=spec)


def run(nodes: list[Row], pods: list[Row], policy: str, seed: int) -> Result:
    started, rng = time.process_time(), random.Random(seed)
    scheduler = Scheduler(parse_config(CONFIG % POLICIES[policy]), write_status=False)
    scheduler.observe(make(SCHEDULING, "Queue", "default", {}), 0)
    # Ties go by name, so the names carry the shuffled order.
    shuffled = {f"n{n:05}": row for n, row in enumerate(rng.sample(nodes, len(nodes)))}
    for name, row in shuffled.items():
        scheduler.observe(node_of(row, name), 0)
    free = {name: [CARD] * int(row["gpu"]) for name, row in shuffled.items()}
    capacity = sum(map(sum, free.values()))
    arrived = allocated = 0
    ratios: dict[int, list[float]] = {}
    for number, row in enumerate(arrivals(pods, capacity * DEMAND / 100, rng)):
        group = make(SCHEDULING, "PodGroup", f"p{number}", {}, spec={"minMember": 1})
        pod = pod_of(row, f"p{number}")
        scheduler.observe(group, 0)
        scheduler.observe(pod, 0)
        writes = scheduler.step(0).writes
        for write in writes:
            scheduler.settle(write, None, 0)
        if bind := next((each for each in writes if isinstance(each, Bind)), None):
            # Counted from the cards that the bind names, not from the scheduler's own books.
            for card in bind.cards:
                free[bind.node][card] -= int(row["gpu_milli"])
                allocated += int(row["gpu_milli"])
                if free[bind.node][card] < 0:
                    raise SystemExit(f"card {card} of {bind.node} was given out twice")
        else:
            scheduler.forget(pod, 0)
            scheduler.forget(group, 0)
        arrived += gpu_of(row)
        ratios.setdefault(round(100 * arrived / capacity), []).append(100 * allocated / capacity)
    at_100, at_130 = (statistics.mean(ratios[percent]) for percent in (100, DEMAND))
    return Result(at_100, at_130, time.process_time() - started)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="where the trace's CSV files are")
    parser.add_argument(
        "--pods", nargs="+", help="variants or files; by default, all in the folder"
    )
    parser.add_argument("--policy", nargs="+", choices=list(POLICIES), default=list(POLICIES))
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    folder: Path = options.folder
    lists = [
        Path(name) if name.endswith(".csv") else folder / f"openb_pod_list_{name}.csv"
        for name in options.pods or ()
    ] or sorted(folder.glob("openb_pod_list_*.csv"))
    try:
        nodes = read(folder / "openb_node_list_gpu_node.csv")
        variants = {path.stem.removeprefix("openb_pod_list_"): read(path) for path in lists}
    except OSError as error:
        parser.error(str(error))
    print("policy         pods           at 100%  at 130%     sd  CPU s a run", flush=True)
    for policy in options.policy:
        for name, pods in variants.items():
            results = [run(nodes, pods, policy, FIRST_SEED + n) for n in range(options.seeds)]
            at_100, at_130, seconds = map(statistics.mean, zip(*results, strict=True))
            spread = statistics.pstdev(each.at_130 for each in results)
            figures = f"{at_100:7.2f}  {at_130:7.2f}  {spread:5.2f}  {seconds:11.1f}"
            print(f"{policy:14} {name:14} {figures}", flush=True)


if __name__ == "__main__":
    main()
