"""Manifests as users write them, with nothing filled in that admission would fill in."""

from lahar.api.kinds import decode


def manifest(api_version, kind, name, spec, **metadata):
    metadata = {"name": name, **metadata}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def container(name="main", *, limits=None, **requests):
    resources = {"requests": requests or {"cpu": "1"}} | ({"limits": limits} if limits else {})
    return {"name": name, "image": "busybox", "resources": resources}


def task(*containers, name="w", replicas=2, pod=None, **spec):
    pod = {"restartPolicy": "Never", "containers": list(containers or [container()])} | (pod or {})
    return {"name": name, "replicas": replicas, "template": {"spec": pod}, **spec}


def job(*tasks, name="train", annotations=None, **spec):
    spec = {"tasks": list(tasks or [task()]), **spec}
    metadata = {"annotations": annotations} if annotations else {}
    return manifest("batch.volcano.sh/v1alpha1", "Job", name, spec, **metadata)


def queue(name, *, annotations=None, status=None, **spec):
    metadata = {"annotations": annotations} if annotations else {}
    made = manifest("scheduling.volcano.sh/v1beta1", "Queue", name, spec, **metadata)
    return made | ({"status": status} if status else {})


def queues(*manifests):
    return {each["metadata"]["name"]: decode(each) for each in manifests}


def pod_group(name="group", **spec):
    return manifest("scheduling.volcano.sh/v1beta1", "PodGroup", name, spec)


def hyper_node(*selectors, name="rack"):
    members = [{"type": "Node", "selector": selector} for selector in selectors]
    return manifest(
        "topology.volcano.sh/v1alpha1", "HyperNode", name, {"tier": 1, "members": members}
    )


def cron_job(template=None, name="nightly", **spec):
    spec = {"schedule": "0 3 * * *", "jobTemplate": {"spec": (template or job())["spec"]}, **spec}
    return manifest("batch.volcano.sh/v1alpha1", "CronJob", name, spec)


def job_flow(name="flow", **needs):
    flows = [{"name": flow, "dependsOn": {"targets": targets}} for flow, targets in needs.items()]
    return manifest("flow.volcano.sh/v1alpha1", "JobFlow", name, {"flows": flows})


def job_template(name="step", template=None):
    return manifest("flow.volcano.sh/v1alpha1", "JobTemplate", name, (template or job())["spec"])
