"""The env, svc and ssh plugins."""

from base64 import b64encode

from lahar.api import keys
from lahar.api.core import ConfigMap, NetworkPolicy, Secret, Service
from lahar.api.meta import Manifest
from lahar.api.plugins import JOB_PLUGINS
from lahar.controllers.jobs.plugins.base import Plugin, PluginObject, PodDraft, append
from lahar.controllers.workqueue import STEP_BUDGET


class Env(Plugin):
    """Gives each pod its index in environment variables."""

    name = "env"

    def on_pod_create(self, pod: PodDraft) -> None:
        pod.set_env({"VK_TASK_INDEX": pod.index, "VC_TASK_INDEX": pod.index}, pod.all_containers)


class Svc(Plugin):
    """Gives the pods DNS names, a list of each task's hosts, and a NetworkPolicy."""

    name = "svc"

    def on_pod_create(self, pod: PodDraft) -> None:
        pod.spec["hostname"] = pod.spec.get("hostname") or pod.name
        pod.spec["subdomain"] = pod.spec.get("subdomain") or self.job
        config_map = f"{self.job}-svc"
        pod.add_volume({"name": config_map, "configMap": {"name": config_map}})
        pod.mount({"name": config_map, "mountPath": "/etc/volcano"}, pod.all_containers)
        if self.flags["inject-hosts-env"]:
            names = [name for task in self.tasks for name in _variables(task)]
            for container in pod.all_containers:
                references = (
                    {
                        "name": name,
                        "valueFrom": {"configMapKeyRef": {"name": config_map, "key": name}},
                    }
                    for name in names
                )
                append(container, "env", *references)

    def objects(self) -> list[PluginObject]:
        objects = [
            PluginObject(ConfigMap, f"{self.job}-svc", self._hosts, self._hosts, follows_size=True),
            PluginObject(Service, self.job, self._service),
        ]
        if not self.flags["disable-network-policy"]:
            objects.append(PluginObject(NetworkPolicy, self.job, self._policy))
        return objects

    def _hosts(self) -> Manifest:
        data = {}
        for task in self.tasks:
            hosts = self.hosts(task)
            listing, number = _variables(task)
            data[f"{task.replace('-', '_')}.host"] = "\n".join(hosts)
            data[listing], data[number] = ",".join(hosts), str(len(hosts))
        return {"data": data}

    def _service(self) -> Manifest:
        spec: Manifest = {"clusterIP": "None", "selector": job_selector(self)}
        if self.flags["publish-not-ready-addresses"]:
            spec["publishNotReadyAddresses"] = True
        return {"spec": spec}

    def _policy(self) -> Manifest:
        spec = {
            "podSelector": {"matchLabels": job_selector(self)},
            "ingress": [{"from": [{"podSelector": {"matchLabels": job_selector(self)}}]}],
            "policyTypes": ["Ingress"],
        }
        return {"spec": spec}


class Ssh(Plugin):
    """Mounts one key pair in all the pods, so that they can log in to each other."""

    name = "ssh"

    def check(self) -> None:
        for name, task in self.tasks.items():
            if _is_root_with_fs_group(task.template["spec"]):
                self.warnings.append(
                    f"task {name} sets fsGroup, which makes the private key readable by that "
                    "group, and OpenSSH refuses such a key to root for its bad permissions; "
                    "remove fsGroup, set runAsUser, or copy the key and give it mode 0600"
                )

    def on_pod_create(self, pod: PodDraft) -> None:
        secret, path = f"{self.job}-ssh", self.flags["ssh-key-file-path"]
        files = ("id_rsa", "id_rsa.pub", "authorized_keys", "config")
        source = {
            "secretName": secret,
            "items": [{"key": file, "path": f".ssh/{file}"} for file in files],
            # The files belong to root, and another path means another user.
            "defaultMode": 0o600 if path == JOB_PLUGINS["ssh"]["ssh-key-file-path"] else 0o644,
        }
        pod.add_volume({"name": secret, "secret": source})
        pod.mount({"name": secret, "mountPath": path, "subPath": ".ssh"}, pod.all_containers)

    def objects(self) -> list[PluginObject]:
        # A new key takes about as long as a full step, so a step makes at most one.
        cost = 1 if self.flags["ssh-private-key"] else STEP_BUDGET
        return [PluginObject(Secret, f"{self.job}-ssh", self._secret, self._update, cost=cost)]

    def _secret(self) -> Manifest:
        given = self.flags["ssh-private-key"]
        private, public = (given, self.flags["ssh-public-key"]) if given else _new_key()
        files = {"id_rsa": private, "id_rsa.pub": public, "authorized_keys": public}
        return _secret_data(files | {"config": self._config()})

    def _update(self) -> Manifest:
        """Return the patch for an existing Secret. A generated key stays, as pods may have it."""
        if self.flags["ssh-private-key"]:
            return self._secret()
        return _secret_data({"config": self._config()})

    def _config(self) -> str:
        entries = (
            f"Host {host.partition('.')[0]}\n  HostName {host}\n  Port {self.flags['ssh-port']}\n"
            for task in self.tasks
            for host in self.hosts(task)
        )
        return "StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n" + "".join(entries)


def _is_root_with_fs_group(spec: Manifest) -> bool:
    """Return True if the pod sets fsGroup and has a container that may run as root."""
    shared = spec.get("securityContext") or {}
    contexts = (shared | (each.get("securityContext") or {}) for each in spec["containers"])
    return shared.get("fsGroup") is not None and not all(
        each.get("runAsUser") or each.get("runAsNonRoot") for each in contexts
    )


def job_selector(plugin: Plugin) -> dict[str, str]:
    return {keys.JOB_NAME: plugin.job, keys.JOB_NAMESPACE: plugin.namespace}


def _variables(task: str) -> tuple[str, str]:
    stem = task.replace("-", "_").upper()
    return f"VC_{stem}_HOSTS", f"VC_{stem}_NUM"


def _secret_data(files: dict[str, str]) -> Manifest:
    return {"data": {name: b64encode(text.encode()).decode() for name, text in files.items()}}


def _new_key() -> tuple[str, str]:
    # Imported late: it is slow to load, and most runs never make a key.
    from cryptography.hazmat.primitives import serialization as formats
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    private = key.private_bytes(
        formats.Encoding.PEM, formats.PrivateFormat.TraditionalOpenSSL, formats.NoEncryption()
    )
    public = key.public_key().public_bytes(formats.Encoding.OpenSSH, formats.PublicFormat.OpenSSH)
    return private.decode(), public.decode() + "\n"
