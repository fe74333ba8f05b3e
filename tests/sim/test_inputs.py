"""Which files and objects are read, and how a bad one is reported."""

import json

import pytest
import yaml

from lahar.api.core import Node
from lahar.api.errors import InputError
from lahar.api.pod import Pod
from lahar.sim.inputs.files import MAX_BYTES, read_objects, read_setting
from lahar.sim.simulation import initial_state
from tests.builders import (
    config,
    inputs_of,
    job,
    manifest,
    node,
    pod,
    priority_class,
    simulate,
    workload,
)


def names(inputs):
    return [each.ref.name for each in inputs.objects]


def test_a_directory_is_read_in_order_of_name_with_its_subdirectories(tmp_path):
    for name in ("b.yml", "a/z.json", "c.YAML", "notes.txt", ".git/d.yaml", "._b.yml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(node(name.replace("/", "-"))))
    assert names(read_objects([tmp_path])) == ["a-z.json", "b.yml", "c.YAML"]


def test_lists_are_unpacked_and_unrelated_kinds_skipped():
    typed = {"apiVersion": "v1", "kind": "NodeList", "items": [{"metadata": {"name": "b"}}]}
    others = [manifest("v1", "ServiceAccount", "x"), manifest("other.io/v1", "Queue", "x")]
    inputs = inputs_of({"apiVersion": "v1", "kind": "List", "items": [node("a"), *others]}, typed)
    assert names(inputs) == ["a", "b"]
    assert inputs.warnings == [
        "not simulated, so skipped: 1 ServiceAccount (v1), 1 Queue (other.io/v1)"
    ]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (pod("p", memory="4GB"), "Pod p: spec.containers[0].resources.limits: memory: '4GB' is"),
        (node("n1", cpu="-1"), "Node n1: status.allocatable: cpu: -1 is negative"),
        (node("n1", memory="9Ei"), "memory: 9Ei is too large"),
        (node("n1", labels={"rack": 7}), "metadata.labels[rack]: expected text, not 7; put it in"),
        (node("n1", taints=["a=b:Never"]), "spec.taints[0].effect: 'Never' is not one of"),
        (job("j", pods="2"), 'Job j: spec.tasks[0].replicas: expected a whole number, not "2"'),
        (job("j", pods=10**9), "spec.tasks: 1,000,000,000 replicas are over the limit"),
        (workload("Deployment", "d", spec={"replicas": 10**9}), "spec.replicas: 1000000000 is"),
        (job("j", run_for="ten"), "template.metadata.annotations[lahar.dev/run-for]: 'ten' is"),
        (job("j", at="5"), "Job j: metadata.annotations[lahar.dev/submit-at]: '5' is not a"),
        (job("j", at=9, delete_at=5), "delete-at is before lahar.dev/submit-at"),
        (pod("p", exit_code=256), "'256' is not an exit code"),
        (pod("p", annotations={"lahar.dev/runfor": "1s"}), "did you mean lahar.dev/run-for?"),
        (
            job("j", spec={"minAvaliable": 1}),
            "spec.minAvaliable: unknown field; did you mean minAv",
        ),
        (pod("p", container={"resource": {}}), "containers[0].resource: unknown field; did you"),
        (pod("p", container={"command": ["sleep", 5]}), "command[1]: expected text, not 5"),
        (pod("p", tolerations={"key": "a"}), "spec.tolerations: expected a list, not a map"),
        (pod("p", priority="gold"), "Pod p: spec.priorityClassName: there is no PriorityClass"),
        (pod("p", runtimeClassName="kata"), "there is no RuntimeClass 'kata'"),
        (pod("p", restartPolicy="never"), "Pod p: spec.restartPolicy: 'never' is not one of"),
        (job("j", queue="nowhere"), "Job default/j: spec.queue"),
        (manifest("v1", "Pod", ""), "Pod: metadata.name is missing"),
        (manifest("v1", "pod", "p"), "kind: unknown; did you mean Pod?"),
        (manifest("v1", "Queue", "q"), "a Queue has scheduling.volcano.sh/v1beta1, not v1"),
        (manifest("batch.volcano.sh/v1", "Job", "j"), "use batch.volcano.sh/v1alpha1"),
        ({"actions": "allocate", "tiers": []}, "pass it with --config"),
        ("hello", "expected a Kubernetes object"),
        (
            manifest("policy/v1", "PodDisruptionBudget", "b", spec={"minAvailable": "half"}),
            "spec.minAvailable: expected a whole number or a percentage",
        ),
        (
            manifest(
                "policy/v1",
                "PodDisruptionBudget",
                "b",
                spec={"selector": {"matchExpressions": [{"key": "a", "operator": "Is"}]}},
            ),
            "spec.selector: operator 'Is' is not one of",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_names_file_line_object_and_field(tmp_path, bad, message):
    file = tmp_path / "in.yaml"
    file.write_text(f"{json.dumps(node('fine'))}\n---\n{yaml.dump(bad)}")
    with pytest.raises(InputError) as error:
        initial_state(read_objects([file]))
    assert str(error.value).startswith(f"{file}:3: ")
    assert message.replace("default/", "") in str(error.value).replace("default/", "")


@pytest.mark.parametrize(
    ("doubtful", "message"),
    [
        (pod("p", fromTheFuture=1), "spec.fromTheFuture: unknown field, ignored"),
        (pod("p", run_for=5, restartPolicy="Always"), "the pod does not end"),
        (job("j", annotations={"lahar.dev/run-for": "5s"}), "belongs on a pod or a pod template"),
        (node("n1", pods=0), "no pod fits"),
        (pod("p", node="elsewhere"), "elsewhere, a node that is not in the input"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_allowed_but_surely_not_meant_gets_a_warning(doubtful, message):
    [warning] = simulate(doubtful).report.warnings
    assert message in warning


def test_the_pods_of_the_whole_input_are_limited():
    with pytest.raises(InputError, match="Job j10: it takes the input past the limit"):
        inputs_of([job(f"j{number}", pods=100_000) for number in range(20)])


def test_missing_empty_and_oversized_files_are_refused(tmp_path):
    file = tmp_path / "in.yaml"
    with pytest.raises(InputError, match=r"in\.yaml: No such file"):
        read_objects([file])
    file.write_text("# nothing\n")
    with pytest.raises(InputError, match=r"in\.yaml: there are no nodes"):
        read_objects([file])
    with file.open("wb") as sparse:
        sparse.truncate(MAX_BYTES + 1)
    with pytest.raises(InputError, match="larger than the limit"):
        read_objects([file])


def test_a_configuration_may_be_bare_or_in_its_config_map(tmp_path):
    wrapped = manifest("v1", "ConfigMap", "c", data={"volcano-scheduler.conf": config()})
    for text in (config(), yaml.dump(wrapped), json.dumps(wrapped)):
        (tmp_path / "conf").write_text(text)
        assert read_setting(tmp_path / "conf").text == config()


def test_the_initial_state_has_defaults_and_nothing_has_run():
    small = manifest("v1", "Node", "n", status={"capacity": {"cpu": 2, "pods": 10}})
    runtime = manifest("node.k8s.io/v1", "RuntimeClass", "kata", overhead={"podFixed": {"cpu": 1}})
    usual = priority_class("usual", 7, globalDefault=True, preemptionPolicy="Never")
    inputs = inputs_of(small, pod("p", cpu=1, runtimeClassName="kata"), job("j"), runtime, usual)

    objects = initial_state(inputs).objects

    [spec] = [obj.spec for obj in objects if isinstance(obj, Pod)]
    assert (spec.node_name, spec.priority, spec.preemption_policy) == ("", 7, "Never")
    assert (spec.containers[0].resources.requests, spec.overhead) == ({"cpu": "1"}, {"cpu": 1})
    [status] = [obj.status for obj in objects if isinstance(obj, Node)]
    assert (status.allocatable["cpu"], status.conditions[0].status) == (2, "True")
