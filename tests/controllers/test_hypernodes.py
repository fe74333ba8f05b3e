"""HyperNodes from node labels, and their node counts."""

import re

import pytest

from lahar.api.core import Node
from lahar.api.errors import InputError
from lahar.api.scheduling import HyperNode
from lahar.controllers.manager import Controllers
from tests.builders import manifest, node
from tests.controllers.support import restart, running, smuggle, tap, warnings

CONFIG = """\
networkTopologyDiscovery:
- {source: ufm, enabled: false}
- source: label
  enabled: true
  config:
    networkTopologyTypes:
      Fabric_1: [{nodeLabel: spine}, {nodeLabel: rack}, {nodeLabel: kubernetes.io/hostname}]
"""


def placed(name, **labels):
    return node(name, labels=labels)


def discovering(*objects):
    sim = running(
        placed("a", rack="r1", spine="s"),
        placed("b", rack="r1", spine="s"),
        placed("c", rack="r2", spine="s"),
        *objects,
    )
    return configured(sim)


def configured(sim, text=CONFIG):
    sim.controllers.configure(text)
    tap(sim).wake_at = sim.unix_now
    return sim.run_for(5)


def tree(sim):
    """Each HyperNode by its label's value: its tier, its members and its count."""
    found = sim.all(HyperNode)
    values = {each.key: each.metadata.labels[each.spec.tier_name] for each in found}
    return {
        values[each.key]: (
            each.spec.tier,
            sorted(
                values.get(name := m.selector.exact_match.name, name) for m in each.spec.members
            ),
            each.status.node_count,
        )
        for each in found
    }


def hypernode(name, tier, *selectors, kind="Node", labels=None):
    members = [{"type": kind, "selector": each} for each in selectors]
    spec = {"tier": tier, "members": members}
    return manifest("topology.volcano.sh/v1alpha1", "HyperNode", name, labels=labels, spec=spec)


def test_each_value_of_a_label_becomes_a_hypernode():
    sim = discovering(placed("no-spine", rack="r3"), placed("no-rack", spine="s"))
    assert tree(sim) == {
        "r1": (1, ["a", "b"], 2),
        "r2": (1, ["c"], 1),
        "r3": (1, ["no-spine"], 1),
        "s": (2, ["r1", "r2"], 3),
    }
    assert all(re.fullmatch(r"hypernode-fabric-1-tier[12]-\w+", n) for n in sim.names(HyperNode))
    tap(sim).writes.clear()
    assert tap(configured(restart(sim))).writes == []


def test_the_tree_follows_the_nodes():
    sim = discovering().delete(Node, "c").patch(Node, "b", {"metadata": {"labels": {"rack": "r9"}}})
    assert tree(sim.run_for(5)) == {
        "r1": (1, ["a"], 1),
        "r9": (1, ["b"], 1),
        "s": (2, ["r1", "r9"], 2),
    }


def test_volcanos_hypernodes_keep_their_names():
    labels = {"volcano.sh/network-topology-source": "label", "rack": "r1"}
    name = "hypernode-fabric-1-tier1-xyzzy"
    sim = discovering(hypernode(name, 1, {"exactMatch": {"name": "a"}}, labels=labels))
    assert (name in sim.names(HyperNode), len(sim.all(HyperNode))) == (True, 3)
    assert tree(sim)["s"] == (2, ["r1", "r2"], 3)


def test_a_level_that_is_dropped_goes_but_turning_discovery_off_deletes_nothing():
    sim = configured(discovering(), CONFIG.replace("{nodeLabel: spine}, ", ""))
    assert list(tree(sim)) == list(tree(configured(sim, ""))) == ["r1", "r2"]


def test_nodes_are_counted_once_through_every_kind_of_selector():
    by_label = {"labelMatch": {"matchLabels": {"rack": "r1"}}}
    sim = running(
        [placed("gpu-1", rack="r1"), placed("gpu-2"), placed("cpu-1", rack="r1")],
        hypernode("x", 1, {"regexMatch": {"pattern": "^gpu"}}, {"exactMatch": {"name": "gone"}}),
        hypernode("y", 1, by_label),
        hypernode("z", 2, *({"exactMatch": {"name": n}} for n in "xy"), kind="HyperNode"),
    )
    assert [each.status.node_count for each in sim.run(5).all(HyperNode)] == [2, 2, 3]
    sim.submit(placed("gpu-3")).run(10)
    assert [each.status.node_count for each in sim.all(HyperNode)] == [3, 2, 4]


def test_bad_patterns_and_cycles_affect_only_themselves():
    sim = smuggle(
        running(node("a" * 60)),
        hypernode("bad", 1, {"regexMatch": {"pattern": "("}}, {"exactMatch": {"name": "n1"}}),
        hypernode("slow", 1, {"regexMatch": {"pattern": "(a*)*b"}}),
        hypernode("loop", 2, {"exactMatch": {"name": "loop"}}, kind="HyperNode"),
    ).run(5)
    assert "'(' is not a regular expression" in warnings(sim, "bad", "InvalidHyperNode")[0]
    assert [each.status.node_count for each in sim.all(HyperNode)] == [1, 0, 0]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (CONFIG.replace("enabled: false", "enabled: true"), "'ufm' is not supported"),
        (CONFIG.replace("Fabric_1", "x" * 21), "1 to 20"),
        (CONFIG.replace("rack", "spine"), "different labels"),
        (CONFIG.replace("nodeLabel: rack", "label: rack"), "nodeLabel"),
        ("a: b: c", "line 1: bad YAML"),
        ("[" * 600, "nested past the limit"),
        ("#" * 70000, "limit"),
    ],
    ids=["source", "name", "repeat", "field", "syntax", "nesting", "size"],
)
def test_a_bad_configuration_is_refused(text, says):
    with pytest.raises(InputError, match=says):
        Controllers().configure(text)
