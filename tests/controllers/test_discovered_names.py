"""A discovered HyperNode's name shows its label's value, and one that exists is never renamed."""

import re

from lahar.api.scheduling import HyperNode
from lahar.api.writes import Create, Delete
from tests.controllers.support import restart, running, tap
from tests.controllers.test_hypernodes import configured, discovering, hypernode, placed, tree

PREFIX = "hypernode-fabric-1-tier1-"


def test_the_name_ends_in_the_value_or_what_a_name_can_hold_of_it():
    values = ("rack-3", "Rack_3", "RACK.3", "10.0.7", "a.-b", "x" * 63)
    sim = discovering(*(placed(f"m{index}", rack=value) for index, value in enumerate(values)))

    names = {each.metadata.labels.get("rack"): each.key for each in sim.all(HyperNode)}
    for value in ("rack-3", "10.0.7", "x" * 63):
        assert names[value] == PREFIX + value
    for value, shown in (("Rack_3", "rack-3"), ("RACK.3", "rack-3"), ("a.-b", "a-b")):
        assert re.fullmatch(rf"{PREFIX}{shown}-\w{{5}}", names[value])


def test_a_name_that_an_operator_has_used_is_not_taken_over():
    sim = discovering(hypernode(f"{PREFIX}r1", 1, {"exactMatch": {"name": "c"}}))

    [ours] = (each for each in sim.all(HyperNode) if each.metadata.labels.get("rack") == "r1")
    assert ours.key.startswith(f"{PREFIX}r1-")


def test_those_of_the_first_release_stay_and_new_racks_join_them():
    def stored(name, tier, label, value, member, kind):
        labels = {"volcano.sh/network-topology-source": "label", label: value}
        made = hypernode(name, tier, {"exactMatch": {"name": member}}, kind=kind, labels=labels)
        made["spec"]["tierName"] = label
        return made

    rack, spine = "hypernode-fabric-1-tier1-d0e85", "hypernode-fabric-1-tier2-1fa63"
    sim = running(
        placed("a", rack="r1", spine="s"),
        stored(rack, 1, "rack", "r1", "a", "Node"),
        stored(spine, 2, "spine", "s", rack, "HyperNode"),
    )
    sim = configured(restart(sim))
    sim.submit(placed("b", rack="r2", spine="s")).run_for(5)

    changes = [each for each in tap(sim).writes if isinstance(each, Create | Delete)]
    assert [e.target.name for e in changes if e.target.kind is HyperNode] == [f"{PREFIX}r2"]
    assert set(sim.names(HyperNode)) == {rack, spine, f"{PREFIX}r2"}
    assert tree(sim)["s"] == (2, ["r1", "r2"], 2)
