"""Fixtures for tests on a real API server. Using one marks the test `cluster`."""

import pytest

pytest.register_assert_rewrite("tests.live")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "control_plane" in item.fixturenames:
            item.add_marker(pytest.mark.cluster)


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    """etcd and kube-apiserver, shared by all the tests of a process."""
    from lahar.sandbox.control_plane import ControlPlane

    with ControlPlane(tmp_path_factory.mktemp("control-plane"), device_gates=True) as plane:
        yield plane


@pytest.fixture(scope="session")
def shared_cluster(control_plane):
    from tests.live import Cluster

    cluster = Cluster(control_plane)
    yield cluster
    cluster.close()


@pytest.fixture
def bare_cluster(shared_cluster):
    """A `tests.live.Cluster`, emptied after the test. It may or may not have CRDs."""
    yield shared_cluster
    shared_cluster.reset()


@pytest.fixture
def cluster(bare_cluster):
    """The same with Lahar's CRDs. Nothing runs on it until the test starts it."""
    from lahar.api.crds import crds

    bare_cluster.use_crds(crds())
    return bare_cluster
