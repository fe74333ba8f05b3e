"""The plugins that set up distributed training frameworks."""

import shlex
from functools import cached_property

import msgspec

from lahar.api import keys
from lahar.api.core import Service
from lahar.api.errors import InputError
from lahar.api.meta import Manifest
from lahar.controllers.jobs.plugins.base import Plugin, PluginObject, PodDraft, append
from lahar.controllers.jobs.plugins.basics import job_selector

_MAX_ENV_LENGTH = 128 * 1024
"""Linux starts no program with a longer environment variable."""

# Not every `nc` has -z, so it connects and sends nothing. Each failure is logged with its cause.
_AWAIT_MASTER = """\
if command -v nc > /dev/null; then
  connect() { nc -w 5 "$1" "$2" < /dev/null > /dev/null; }
elif command -v bash > /dev/null; then
  connect() { bash -c ': > "/dev/tcp/$1/$2"' bash "$1" "$2"; }
else
  echo "cannot wait for $1:$2: this image has neither nc nor bash" >&2
  exit 1
fi
deadline=$(( `date +%s` + $3 ))
until connect "$1" "$2"; do
  [ `date +%s` -lt $deadline ] || { echo "no answer from $1:$2 in $3 s" >&2; exit 1; }
  sleep 2
done
"""


class PyTorch(Plugin):
    """Sets the variables of torch.distributed, and can make workers wait for the master."""

    name = "pytorch"

    def on_pod_create(self, pod: PodDraft) -> None:
        flags = self.flags
        master, worker, port = flags["master"], flags["worker"], flags["port"]
        if master not in self.tasks:
            return
        address = self.host(master, 0)
        size = sum(map(self.replicas, {master, worker}))
        values = {"MASTER_ADDR": address, "MASTER_PORT": port, "WORLD_SIZE": size}
        if pod.task in (master, worker):
            values["RANK"] = pod.index + 1 if pod.task == worker else 0
        pod.set_env(values, pod.containers)
        pod.open_port("pytorchjob-port", port, pod.containers)
        waits = any(each.get("name") == "wait-for-master" for each in pod.all_containers)
        if pod.task == worker and flags["wait-master-enabled"] and not waits:
            arguments = [address, str(port), str(flags["wait-master-timeout"])]
            waiter = {
                "name": "wait-for-master",
                "image": flags["wait-master-image"],
                "command": ["sh", "-c", _AWAIT_MASTER, "sh", *arguments],
                "terminationMessagePolicy": "FallbackToLogsOnError",
            }
            append(pod.spec, "initContainers", waiter)


class Mpi(Plugin):
    """Opens the ssh port, and gives the master the workers' hosts in MPI_HOST."""

    name = "mpi"

    def check(self) -> None:
        _require_task(self, "master")

    def on_pod_create(self, pod: PodDraft) -> None:
        pod.open_port("mpijob-port", self.flags["port"], pod.all_containers)
        if pod.task == self.flags["master"] and self.flags["worker"] in self.tasks:
            hosts = ",".join(self.hosts(self.flags["worker"]))
            pod.set_env({"MPI_HOST": hosts}, pod.all_containers)


class TensorFlow(Plugin):
    """Sets TF_CONFIG."""

    name = "tensorflow"

    def check(self) -> None:
        if len(memoryview(self._cluster)) > _MAX_ENV_LENGTH:
            raise InputError("TF_CONFIG would be longer than the 128 KiB that Linux allows")

    def on_pod_create(self, pod: PodDraft) -> None:
        if len(self.tasks) == 1 and self.replicas(pod.task) == 1:
            return
        task = {"type": self._roles.get(pod.task, pod.task), "index": pod.index}
        config = msgspec.json.encode({"cluster": self._cluster, "task": task})
        pod.set_env({"TF_CONFIG": config.decode()}, pod.containers)

    @cached_property
    def _roles(self) -> dict[str, str]:
        return {self.flags[role]: role for role in ("ps", "worker", "chief", "evaluator")}

    @cached_property
    def _cluster(self) -> msgspec.Raw:
        port = self.flags["port"]
        cluster = {
            role: [f"{self.host(task, index)}:{port}" for index in range(self.replicas(task))]
            for task, role in self._roles.items()
            if self.replicas(task)
        }
        return msgspec.Raw(msgspec.json.encode(cluster))


class Ray(Plugin):
    """Runs `ray start` in the head and the workers, and gives the head a Service."""

    name = "ray"
    _PORTS = {"gcs": "port", "dashboard": "dashboardPort", "client-server": "clientPort"}

    def check(self) -> None:
        _require_task(self, "head")

    def on_pod_create(self, pod: PodDraft) -> None:
        flags = self.flags
        for container in pod.containers:
            place = pod.task, container.get("name")
            if place == (flags["head"], flags["headContainer"]):
                for name, flag in self._PORTS.items():
                    pod.open_port(name, flags[flag], [container])
                options = (
                    f"--head --block --dashboard-host=0.0.0.0 --port={flags['port']} "
                    f"--dashboard-port={flags['dashboardPort']} "
                    f"--ray-client-server-port={flags['clientPort']}"
                )
            elif place == (flags["worker"], flags["workerContainer"]):
                address = f"{self.host(flags['head'], 0)}:{flags['port']}"
                options = f"--block --address={shlex.quote(address)}"
            else:
                continue
            container["command"] = ["sh", "-c", f"ray start {options}"]

    def objects(self) -> list[PluginObject]:
        return [PluginObject(Service, f"{self.job}-head-svc", self._service)]

    def _service(self) -> Manifest:
        # By number, as a port that the template declares itself may have another name.
        ports = [
            {"name": name, "port": self.flags[flag], "targetPort": self.flags[flag]}
            for name, flag in self._PORTS.items()
        ]
        selector = job_selector(self) | {keys.TASK_SPEC: self.flags["head"]}
        return {"spec": {"selector": selector, "ports": ports}}


class HcclRank(Plugin):
    """Annotates each pod with its rank, for Ascend's HCCL."""

    name = "hcclrank"
    _ANNOTATION = "hccl/rankIndex"

    def on_pod_create(self, pod: PodDraft) -> None:
        if pod.annotations.get(self._ANNOTATION):
            return
        variables = (each for container in pod.containers for each in container.get("env") or ())
        master = self.flags["master"]
        if rank := next((v.get("value") for v in variables if v.get("name") == "RANK"), None):
            pod.annotations[self._ANNOTATION] = str(rank)
        elif pod.task == master:
            pod.annotations[self._ANNOTATION] = str(pod.index)
        elif pod.task == self.flags["worker"]:
            pod.annotations[self._ANNOTATION] = str(self.replicas(master) + pod.index)


def _require_task(plugin: Plugin, flag: str) -> None:
    if plugin.flags[flag] not in plugin.tasks:
        raise InputError(f"its {flag} task {plugin.flags[flag][:60]!r} does not exist")
