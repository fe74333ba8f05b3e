"""Distributed programs find each other through the Job's plugins, across two nodes."""

from lahar.api.pod import Pod
from tests.builders import job, task
from tests.node.cluster import eventually
from tests.node.images import BUSYBOX
from tests.node.plane import NODES
from tests.node.workloads import GPUS_PER_NODE, debian, shell

COMPLETES_THE_JOB = [{"event": "TaskCompleted", "action": "CompleteJob"}]

SUM_OF_RANKS = """
import socket
from mpi4py.MPI import COMM_WORLD as world
print(socket.gethostname(), "rank", world.rank, "sum", world.allreduce(world.rank + 1))
"""

# Each rank has one of the two points that fix the line y = 2x + 1, so neither could fit it alone.
TRAINING = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
rank = dist.get_rank()
x, y = [(-1.0, -1.0), (1.0, 3.0)][rank]
line = torch.zeros(2, requires_grad=True)
for _ in range(20):
    (gradient,) = torch.autograd.grad((line[0] * x + line[1] - y) ** 2, line)
    dist.all_reduce(gradient)
    line.data -= 0.2 * gradient
print(f"rank {rank} of {dist.get_world_size()}: y = {line[0]:.2f}x + {line[1]:.2f}")
dist.destroy_process_group()
"""


def nodes_of(cluster, name):
    return {pod["spec"]["nodeName"] for pod in cluster.pods(name)}


def test_open_mpi_runs_on_two_workers_over_ssh(cluster):
    cluster.run_lahar()
    sshd = "ssh-keygen -q -t ed25519 -N '' -f /tmp/key && exec /usr/sbin/sshd -De -f /dev/null"
    worker = debian(
        *("sh", "-c", f"{sshd} -h /tmp/key -o StrictModes=no"),
        startupProbe={"tcpSocket": {"port": 22}, "periodSeconds": 10, "failureThreshold": 60},
    )
    # The name of a worker is published a moment after it is ready.
    mpirun = """
        for host in $(cat /etc/volcano/worker.host); do
          until ssh $host true; do sleep 1; done
        done
        mpirun --allow-run-as-root --mca pml ob1 --mca btl tcp,self --mca mpi_yield_when_idle 1 \
          --host $MPI_HOST -np 2 python3 -c "$0"
    """
    master = debian("sh", "-c", mpirun, SUM_OF_RANKS)
    cluster.create(
        job(
            "mpi",
            task("master", depends_on=["worker"], policies=COMPLETES_THE_JOB, **master),
            task("worker", 2, gpus=GPUS_PER_NODE, **worker),
            spec={"plugins": {"mpi": []}},
        )
    )
    cluster.wait_for_phase("mpi", "Running")
    assert set(cluster.placements("mpi-worker").values()) == set(NODES)
    eventually(lambda: cluster.phase(Pod, "mpi-master-0") in ("Succeeded", "Failed"), 600)
    output = cluster.logs("mpi-master-0")
    assert "mpi-worker-0 rank 0 sum 3" in output
    assert "mpi-worker-1 rank 1 sum 3" in output
    cluster.wait_for_phase("mpi", "Completed")


def test_pytorch_trains_on_two_pods_once_the_master_listens(cluster):
    cluster.run_lahar()
    trainer = debian(
        *("python3", "-c", TRAINING),
        folders=["/opt/torch"],
        env=[{"name": "PYTHONPATH", "value": "/opt/torch"}],
    )
    flags = ["--wait-master-enabled", f"--wait-master-image={BUSYBOX}", "--wait-master-timeout=600"]
    tasks = (task(name, gpus=GPUS_PER_NODE, **trainer) for name in ("master", "worker"))
    cluster.create(job("torch", *tasks, spec={"plugins": {"pytorch": flags}}))
    cluster.wait_for_phase("torch", "Completed", 900)
    assert nodes_of(cluster, "torch") == set(NODES)
    assert "rank 0 of 2: y = 2.00x + 1.00" in cluster.logs("torch-master-0")
    assert "rank 1 of 2: y = 2.00x + 1.00" in cluster.logs("torch-worker-0")
    (wait,) = cluster.get(Pod, "torch-worker-0")["status"]["initContainerStatuses"]
    assert wait["state"]["terminated"]["exitCode"] == 0


def test_a_worker_that_waits_in_vain_for_the_master_says_why(cluster):
    cluster.run_lahar()
    flags = ["--wait-master-enabled", f"--wait-master-image={BUSYBOX}", "--wait-master-timeout=20"]
    idle = shell("sleep inf", hostNetwork=False, terminationGracePeriodSeconds=1)
    tasks = (task(name, **idle) for name in ("master", "worker"))
    cluster.create(job("deaf", *tasks, spec={"plugins": {"pytorch": flags}}))
    eventually(lambda: cluster.phase(Pod, "deaf-worker-0") == "Failed")
    (wait,) = cluster.get(Pod, "deaf-worker-0")["status"]["initContainerStatuses"]
    message = wait["state"]["terminated"]["message"]
    assert "Connection refused" in message
    assert "no answer from deaf-master-0.deaf:23456 in 20 s" in message
