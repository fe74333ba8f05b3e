"""A queue's defaults, its quota and its place in the tree."""

import pytest

from lahar.admission.review import Settings, admit, admit_deletion
from lahar.api.errors import InputError
from lahar.api.scheduling import Queue
from tests.admission.manifests import queue, queues


def cpu(amount):
    return {"cpu": amount}


def hierarchy(name, path, weights):
    annotations = {"volcano.sh/hierarchy": path, "volcano.sh/hierarchy-weights": weights}
    return queue(name, annotations=annotations)


EXISTING = {
    each["metadata"]["name"]: each
    for each in (
        queue("root"),
        queue("dept", capability=cpu(10), deserved=cpu(8), guarantee={"resource": cpu(2)}),
        queue("team", parent="dept", deserved=cpu(5)),
        queue("squad", parent="team", capability=cpu(6)),
        queue("busy", status={"allocated": cpu(1)}),
        queue("legacy", guarantee={"resource": cpu(4)}),
        queue("loop-a", parent="loop-b"),
        queue("loop-b", parent="loop-a"),
        hierarchy("prod", "root/eng/prod", "1/2/3"),
    )
}
QUEUES = queues(*EXISTING.values())


def admitted(manifest, **settings):
    old = EXISTING.get(manifest["metadata"]["name"])
    return admit(Queue, manifest, old, QUEUES, Settings(**settings))


def changed(name, **spec):
    return EXISTING[name] | {"spec": EXISTING[name]["spec"] | spec}


def test_defaults():
    assert admitted(queue("new"))["spec"] == {"weight": 1, "reclaimable": True}
    assert admitted(queue("new", reclaimable=False, weight=4))["spec"]["reclaimable"] is False
    rooted = admitted(hierarchy("new", "rooftop/a", "2/3"))
    assert rooted["metadata"] == hierarchy("new", "root/rooftop/a", "1/2/3")["metadata"]


@pytest.mark.parametrize(
    "manifest",
    [
        pytest.param(queue("new", parent="dept", deserved=cpu("3000m")), id="the last of a share"),
        pytest.param(queue("new", deserved=cpu(1000)), id="the root bounds nobody"),
        pytest.param(
            queue("new", parent="squad", capability={"gpu": 1}), id="an unbounded resource"
        ),
        pytest.param(changed("team", deserved=cpu(8)), id="its old share is not counted too"),
        pytest.param(
            changed("legacy", parent="root", weight=2), id="an older queue stays editable"
        ),
        pytest.param(changed("loop-a", parent="root"), id="a loop can be undone"),
        pytest.param(queue("new", parent="loop-a"), id="a loop elsewhere does not hang"),
        pytest.param(hierarchy("new", "root/eng/pro", "1/2/0.5"), id="a prefix of a word"),
    ],
)
def test_admitted(manifest):
    assert admitted(manifest)["spec"].items() >= manifest["spec"].items()


DENIED = {
    "spec.weight: 70000 is above 65535": queue("new", weight=70000),
    "spec.dequeueStrategy: 'lifo'": queue("new", dequeueStrategy="lifo"),
    "spec.capability: cpu: -1 is negative": queue("new", capability=cpu(-1)),
    "status.state: 'Ajar'": queue("new", status={"state": "Ajar"}),
    "at least the guarantee of 4 cpu": queue("new", guarantee={"resource": cpu(4)}),
    "3 cpu is above the capability of 2": queue("new", deserved=cpu(3), capability=cpu(2)),
    "spec.parent: queue 'gone' does not exist": queue("new", parent="gone"),
    "'new' would make the queue its own ancestor": queue("new", parent="new"),
    "'squad' would make the queue its own ancestor": changed("dept", parent="squad"),
    "queue 'busy' has pods": queue("new", parent="busy"),
    "11 cpu in queue 'new' is above 10 in its ancestor 'dept'": queue(
        "new", parent="team", capability=cpu(11)
    ),
    "6 cpu in queue 'squad' is above 5 in its ancestor 'team'": changed("team", capability=cpu(5)),
    "'dept' would have 9 cpu in all, above its own 8": queue("new", parent="dept", deserved=cpu(4)),
    "'dept' would have 5 cpu in all, above its own 4": changed("dept", deserved=cpu(4)),
    "spec.guarantee: the children of queue 'team'": queue(
        "new", parent="team", deserved=cpu(1), guarantee={"resource": cpu(1)}
    ),
    "the root queue's capability": changed("root", capability=cpu(1)),
    "one weight for each level": hierarchy("new", "root/a", "1"),
    "'0' is not a number above 0": hierarchy("new", "root/a", "1/0"),
    "'nan' is not a number above 0": hierarchy("new", "root/a", "1/nan"),
    "lies above queue 'prod'": hierarchy("new", "root/eng", "1/2"),
}


@pytest.mark.parametrize("message", DENIED)
def test_denied_with_the_field_and_the_cause(message):
    with pytest.raises(InputError) as denial:
        admitted(DENIED[message])
    assert message in str(denial.value)


def test_depth_counts_the_queues_that_move_along():
    tree = queues(queue("top"), queue("a"), queue("b", parent="a"))
    move = (Queue, queue("a", parent="top"), queue("a"), tree)
    admit(*move, Settings(max_queue_depth=3))
    with pytest.raises(InputError, match="3 queues deep, and the limit is 2"):
        admit(*move, Settings(max_queue_depth=2))


@pytest.mark.parametrize(
    ("name", "message"),
    [("root", "cannot be deleted"), ("default", "cannot be deleted"), ("dept", "has children")],
)
def test_deletion_is_denied(name, message):
    with pytest.raises(InputError, match=message):
        admit_deletion(Queue, name, QUEUES)


def test_a_queue_with_pods_is_kept_only_on_request():
    admit_deletion(Queue, "busy", QUEUES)
    with pytest.raises(InputError, match="still has pods"):
        admit_deletion(Queue, "busy", QUEUES, Settings(delete_only_idle_queues=True))
