"""Each node's verdict on each pending pod, and the command's arguments."""

import json

import pytest

from tests.builders import config, gang, job, node, nodes, pod
from tests.cli.terminal import Terminal
from tests.explain.asking import explained, save

CLUSTER = [
    node("full", gpus=8),
    node("free", gpus=8),
    node("tainted", gpus=8, taints=["pool=x"]),
    pod("runs", node="full", gpus=8),
]
ONE_GPU = {"full": "busy", "free": "fits", "tainted": "never"}
NOWHERE = dict.fromkeys(ONE_GPU, "never")
lahar = Terminal()


def verdicts(result):
    return {
        key: {name: each["verdict"] for name, each in judged["nodes"].items()}
        for key, judged in result["pods"].items()
    }


@pytest.mark.parametrize(
    ("options", "expected", "reason"),
    [
        pytest.param({}, ONE_GPU, "insufficient nvidia.com/gpu", id="a plain pod"),
        pytest.param({"group": "absent"}, ONE_GPU, "insufficient", id="its group is missing"),
        pytest.param({"schedulerName": "other"}, ONE_GPU, "insufficient", id="not ours"),
        pytest.param({"cpu": 65}, NOWHERE, "cpu even when empty", id="too large"),
        pytest.param({"schedulingGates": [{"name": "a.b/c"}]}, NOWHERE, "gate a.b/c", id="gated"),
        pytest.param(
            {"resourceClaims": [{"name": "c", "resourceClaimName": "c"}]},
            NOWHERE,
            "ResourceClaim default/c does not exist",
            id="a missing claim",
        ),
    ],
)
def test_every_pending_pod_is_judged(options, expected, reason):
    result = explained(None, CLUSTER, pod("p", gpus=1, **options))
    assert verdicts(result) == {"default/p": expected}
    assert reason in result["pods"]["default/p"]["nodes"]["full"]["reasons"][0]


def test_each_pod_is_judged_alone_with_no_room_kept():
    nominated = pod("first", gpus=8, priority=9, status={"nominatedNodeName": "free"})
    result = explained(None, CLUSTER, nominated, gang("g", 2, gpus=8))
    assert verdicts(result) == {f"default/{name}": ONE_GPU for name in ("first", "g-0", "g-1")}


def test_equal_pods_with_other_labels_are_judged_apart():
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"a": "b"}}}
    shy = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    waiting = [pod("shunned", labels={"a": "b"}), pod("welcome")]
    result = explained(None, node("n"), pod("shy", node="n", affinity=shy), waiting)
    assert verdicts(result) == {"default/shunned": {"n": "busy"}, "default/welcome": {"n": "fits"}}


@pytest.mark.parametrize(
    ("name", "pods"),
    [
        pytest.param("g-1", ["default/g-1"], id="a pod"),
        pytest.param("g", ["default/g-0", "default/g-1"], id="a group"),
        pytest.param("j", ["default/j-w-0"], id="a Job with no pods, by one of each task"),
        pytest.param("far", ["team/far"], id="a name that one namespace has"),
        pytest.param("runs", [], id="a pod that is bound"),
    ],
)
def test_a_name_selects_pods(name, pods):
    work = [gang("g", 2, gpus=8), job("j", pods=3, gpus=1), pod("team/far", gpus=1)]
    assert verdicts(explained(name, CLUSTER, work)) == dict.fromkeys(pods, ONE_GPU)


@pytest.mark.parametrize(
    "line", ["p -f {a} {b}", "-f {a} {b} p", "-f {a} -f {b}", "-f {dir}", "-f {a} - p"]
)
def test_files_may_be_given_in_any_usual_way(tmp_path, line):
    a, b = save(tmp_path / "a.json", CLUSTER), save(tmp_path / "b.json", pod("p", gpus=1))
    words = line.format(a=a, b=b, dir=tmp_path)
    printed = lahar(f"explain -o json {words}", stdin=b.read_text())
    assert verdicts(json.loads(printed)) == {"default/p": ONE_GPU}


def test_the_given_configuration_decides_which_filters_apply(tmp_path):
    (tmp_path / "conf").write_text(config("allocate", "gang"))
    files = save(tmp_path / "a.json", CLUSTER, pod("p", gpus=1))
    printed = lahar(f"explain -o json -f {files} --config {tmp_path / 'conf'}")
    assert verdicts(json.loads(printed))["default/p"]["tainted"] == "fits"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian -f {}", "did you mean default/train?"),
        ("twin -f {}", "say which: a/twin, b/twin"),
        ("train -n a -f {}", "there is no Job, PodGroup or pod a/train"),
        ("{}", "pass it with -f"),
        ("-f {} --context c", "-f or a cluster, not both"),
        ("-f {} absent.yaml", "absent.yaml: No such file"),
    ],
)
def test_bad_arguments_are_named(tmp_path, line, message):
    file = save(tmp_path / "a.json", nodes(1), job("train"), pod("a/twin"), pod("b/twin"))
    assert message in lahar.error(f"explain {line.format(file)}")


def test_users_text_cannot_steer_the_terminal(tmp_path):
    file = save(tmp_path / "a.json", nodes(1), pod("p", schedulingGates=[{"name": "\x1b[2J"}]))
    for name in ("", "p"):
        printed = lahar(f"explain {name} -f {file}")
        assert "\\x1b[2J" in printed
        assert "\x1b" not in printed
