"""Late-binding volumes on a real API server, with Kubernetes' own volume controllers."""

from lahar.api.batch import Job
from lahar.api.scheduling import PodGroup
from lahar.api.storage import SELECTED_NODE, PersistentVolumeClaim
from tests.builders import job, nodes, task
from tests.live import eventually
from tests.storage import HOST, claim, ephemeral, mounts, storage_class, volume


def test_a_gang_is_bound_only_once_all_its_volumes_are(cluster):
    classes = [storage_class("local", provisioner=None), storage_class("dynamic")]
    disks = [volume(f"disk-{host}", "local", near=(HOST, host)) for host in ("n2", "n3")]
    cluster.create(nodes(3, gpus=8), classes, disks, claim("results", "dynamic"))
    cluster.start_controller_manager()
    cluster.start_kubelet()
    cluster.run_lahar()

    workers = task("w", 2, gpus=8, run_for=1, volumes=ephemeral("local"))
    cluster.create(job("a", workers, task("m", cpu=1, run_for=1, volumes=mounts("results"))))

    def claims():
        return {each["metadata"]["name"]: each for each in cluster.list(PersistentVolumeClaim)}

    eventually(lambda: sum(each["status"]["phase"] == "Bound" for each in claims().values()) == 2)
    eventually(lambda: "claim default/results" in str(cluster.list(PodGroup)[0].get("status")))
    assert cluster.placements() == {}

    # Stand in for the provisioner.
    waiting = claims()["results"]["metadata"]
    chosen = waiting["annotations"][SELECTED_NODE]
    owner = {key: waiting[key] for key in ("namespace", "name", "uid")}
    cluster.create(volume("made", "dynamic", near=(HOST, chosen), claimRef=owner))

    placed = cluster.wait_until_bound("a-", 3)
    assert placed.pop("a-m-0") == chosen
    assert {name: claims()[f"{name}-scratch"]["spec"]["volumeName"] for name in placed} == {
        name: f"disk-{host}" for name, host in placed.items()
    }
    eventually(lambda: cluster.phase(Job, "a") == "Completed")
