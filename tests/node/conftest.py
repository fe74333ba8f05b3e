"""Fixtures for tests on real nodes. docs/real-node.md says how they are built."""

import os
import threading
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.node.cluster", "tests.node.scenarios", "tests.node.worlds")

from lahar.api.core import Node  # noqa: E402
from lahar.api.crds import crds  # noqa: E402
from tests.builders import GPU  # noqa: E402
from tests.node.cluster import RealCluster, eventually  # noqa: E402
from tests.node.images import lahar_disk, workload_disk  # noqa: E402
from tests.node.plane import PlaneForNodes, plane_with_nodes  # noqa: E402
from tests.node.workloads import GPUS_PER_NODE, device_plugin  # noqa: E402


def _needs_the_image(item):
    return "release" in item.fixturenames


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    items.sort(key=_needs_the_image)


@pytest.fixture(scope="session", autouse=True)
def _build_the_image_meanwhile(request):
    if "LAHAR_NODES" not in os.environ and any(map(_needs_the_image, request.session.items)):
        threading.Thread(target=lahar_disk, daemon=True).start()


@pytest.fixture(scope="session")
def control_plane(request, tmp_path_factory):
    """With its nodes. A parameter, the function that gives their disk of images, boots new ones."""
    if directory := os.environ.get("LAHAR_NODES"):
        yield PlaneForNodes.running_in(Path(directory))
    else:
        disk = getattr(request, "param", workload_disk)()
        with plane_with_nodes(tmp_path_factory.mktemp("nodes"), disk) as plane:
            yield plane


@pytest.fixture(scope="session")
def shared_cluster(control_plane):
    cluster = RealCluster(control_plane)
    cluster.apply(device_plugin())
    yield cluster
    cluster.close()


@pytest.fixture
def cluster(shared_cluster):
    """Two idle nodes with their GPUs, and Lahar's CRDs. Lahar runs once the test starts it."""

    def gpus():
        return [each["status"]["allocatable"].get(GPU) for each in shared_cluster.list(Node)]

    shared_cluster.use_crds(crds())
    shared_cluster.wait_for_nodes()
    eventually(lambda: gpus() == [str(GPUS_PER_NODE)] * 2)
    shared_cluster.watch_pods()
    yield shared_cluster
    shared_cluster.describe()
    shared_cluster.reset()
