"""What `lahar run` refuses before it connects to anything."""

import pytest
from typer.testing import CliRunner

from lahar.api.errors import InputError
from lahar.cli.app import app

KUBECONFIG = """\
current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: "https://127.0.0.1:1"}}]
users:
- name: u
"""


@pytest.fixture(autouse=True)
def leave_this_process_alone(monkeypatch):
    monkeypatch.setattr("lahar.daemon.process.start_logging", lambda level: None)
    monkeypatch.setattr("gc.set_threshold", lambda threshold: None)


def refusal(*flags):
    error = CliRunner().invoke(app, ["run", *flags]).exception
    assert isinstance(error, InputError), error
    return str(error)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--plugins-dir /plugins", "--plugins-dir=/plugins is not supported"),
        ("--priority-class=false", "--priority-class=false is not supported"),
        ("--scheduler-sharding-mode=hard", "--scheduler-sharding-mode=hard is not supported"),
        ("--feature-gates=SchedulingGatesQueueAdmission=true", "there is no kubeconfig at"),
        ("--feature-gates NamespaceQueue=true", "--feature-gates=NamespaceQueue is not supported"),
        ("--enable-namespace-queues", "need --webhook-address"),
        ("--controllers=-job-controller", "--controllers is either true or false"),
        ("--leader-elect-renew-deadline=20s", "must be longer than --leader-elect-renew-deadline"),
        ("--leader-elect-retry-period=2", "--leader-elect-retry-period: '2' is not a duration"),
        ("--listen-address=8080", "--listen-address: '8080' is not HOST:PORT"),
        ("--node-selector=pool=a", "--node-selector: 'pool=a' is not KEY:VALUE"),
        ("--scheduler-configmap=name", "is not NAMESPACE/NAME"),
        ("--scheduler=false --controllers=false", "nothing to run"),
        ("--priority-class --scheduler-sharding-mode none", "there is no kubeconfig at"),
    ],
)
def test_a_flag_that_cannot_be_honoured_is_refused_by_name(tmp_path, flags, cause):
    assert cause in refusal(f"--kubeconfig={tmp_path / 'absent'}", *flags.split())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        pytest.param("", "sets no current-context", id="empty"),
        pytest.param("just hunter2", "is not a kubeconfig", id="not a map"),
        pytest.param(KUBECONFIG + "  user: {token: hunter2: x}", "line 6", id="bad YAML"),
        pytest.param(KUBECONFIG + "  usr: {token: hunter2}", "key user", id="misspelt"),
    ],
)
def test_a_bad_kubeconfig_is_named_and_its_token_is_not(tmp_path, text, cause):
    (tmp_path / "config").write_text(text)

    message = refusal(f"--kubeconfig={tmp_path / 'config'}")

    assert cause in message
    assert str(tmp_path / "config") in message
    assert "hunter2" not in message
