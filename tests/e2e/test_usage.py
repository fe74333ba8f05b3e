"""Measured load on a real API server: from a real Prometheus, and from stand-ins for a metrics
adapter and Elasticsearch that answer in their formats."""

import json
import ssl
import threading
import time
from base64 import b64encode
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from lahar.api.meta import timestamp
from lahar.api.node_usage import LOAD, parse_load
from lahar.sandbox.binaries import conda_package
from lahar.sandbox.process import Child, free_port
from tests.builders import config, job, manifest, node
from tests.cli.terminal import Terminal
from tests.live import eventually

SAMPLES, FAILING = "lahar_node_usage_samples", "lahar_node_usage_fetch_failing"
BUSY = {"a-hot": 0.9, "b-cool": 0.2}


@contextmanager
def serving(answer, tls=None):
    """Yields the port of a server. `answer(request)` gives the status and the body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body = answer(self)
            self.send_response(status)
            self.send_header(
                "Content-Type", "text/plain" if type(body) is str else "application/json"
            )
            self.end_headers()
            self.wfile.write((body if type(body) is str else json.dumps(body)).encode())

        do_POST = do_GET  # noqa: N815

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server.server_port
        server.shutdown()


def configure(cluster, **metrics):
    text = config("enqueue, allocate", "gang", "predicates usage")
    cluster.configure(text + yaml.safe_dump({"metrics": {"interval": "1s"} | metrics}))


def only_on_the_hot_node(name):
    return job(name, cpu=1, nodeSelector={"kubernetes.io/hostname": "a-hot"})


def check_the_hot_node_is_avoided(cluster, lahar):
    eventually(lambda: lahar.metric(SAMPLES, state="fresh") == 2)
    assert (lahar.metric(SAMPLES, state="missing"), lahar.metric(FAILING)) == (1, 0)
    said = Terminal(cluster.kubeconfig)
    eventually(lambda: "cpu=" in said("snapshot"))
    time.sleep(1.1)  # one more fetch, as the first may have had only the memory
    cluster.create(only_on_the_hot_node("pinned"), job("free", cpu=1))
    assert cluster.wait_until_bound("free") == {"free-w-0": "b-cool"}
    assert "cpu usage above 80%" in said("explain pinned")
    assert not cluster.placements("pinned")


@pytest.fixture
def machines(cluster):
    cluster.create([node(name) for name in (*BUSY, "c-unmeasured")])


def test_prometheus(cluster, machines, tmp_path):
    def export(request):
        now = round(time.time(), 3)
        lines = []
        for name, busy in BUSY.items():
            where = f'instance="{name}{":9100" * (name == "b-cool")}"'
            idle = f"{(1 - busy) * now} {round(now * 1000)}"
            lines += [
                f'node_cpu_seconds_total{{{where},cpu="{n}",mode="idle"}} {idle}' for n in "01"
            ]
            lines += [f"node_memory_MemAvailable_bytes{{{where}}} 750"]
            lines += [f"node_memory_MemTotal_bytes{{{where}}} 1000"]
        return 200, "\n".join(lines) + "\n"

    port = free_port()
    with serving(export) as exporter:
        targets = [{"targets": [f"127.0.0.1:{exporter}"]}]
        scrape = {"job_name": "nodes", "honor_labels": True, "static_configs": targets}
        settings = {"global": {"scrape_interval": "200ms"}, "scrape_configs": [scrape]}
        (tmp_path / "prometheus.yml").write_text(json.dumps(settings))
        program = conda_package("prometheus==2.34.0") / "bin" / "prometheus"
        command = [program, f"--web.listen-address=127.0.0.1:{port}"]
        cluster.children.append(prometheus := Child(command, tmp_path / "log", cwd=tmp_path))
        configure(cluster, address=f"http://127.0.0.1:{port}")
        lahar = cluster.run_lahar(prelude="import lahar.api.node_usage as u; u.STALE_AFTER = 4")
        check_the_hot_node_is_avoided(cluster, lahar)
        snapshot = json.loads(Terminal(cluster.kubeconfig)("snapshot -o json"))["items"]
        loads = [each["metadata"].get("annotations", {}).get(LOAD) for each in snapshot]
        measured = [parse_load(each)[:2] for each in loads if each]
        assert measured == [pytest.approx((100 * busy, 25), abs=0.1) for busy in BUSY.values()]

        prometheus.stop()

        assert cluster.wait_until_bound("pinned") == {"pinned-w-0": "a-hot"}
        assert lahar.metric(FAILING) == 1
        eventually(lambda: lahar.metric(SAMPLES, state="stale") == 2)


def test_elasticsearch_that_is_slow_then_wrong_then_right(cluster, machines):
    stage, released = ["slow"], threading.Event()
    login = "Basic " + b64encode("beats:pässword".encode()).decode()

    def search(request):
        if stage == ["slow"]:
            released.wait(60)
        if stage == ["wrong"]:
            return 200, "<html>Sign in</html>"
        field = json.loads(request.body)["aggs"]["nodes"]["terms"]["field"]
        if (request.path, field, request.headers["Authorization"]) != ("/m-*/_search", "h", login):
            return 400, {}
        rest = {"memory": {"value": 0.25}, "latest": {"value": 1000 * time.time()}}
        known = BUSY if stage == ["right"] else {"10.0.0.7": 0.5}
        buckets = [{"key": name, "cpu": {"value": busy}} | rest for name, busy in known.items()]
        return 200, {"aggregations": {"nodes": {"buckets": buckets}}}

    with serving(search) as port:
        account = {"username": "beats", "password": "pässword"}
        where = {"index": "m-*", "hostnameFieldName": "h"} | account
        configure(
            cluster, type="elasticsearch", address=f"http://127.0.0.1:{port}", elasticsearch=where
        )
        lahar = cluster.run_lahar()
        cluster.create(only_on_the_hot_node("early"))
        assert cluster.wait_until_bound("early") == {"early-w-0": "a-hot"}
        stage[0] = "wrong"
        released.set()
        lahar.wait_for_log("the answer is not what elasticsearch sends")
        assert lahar.metric(FAILING) == 1
        stage[0] = "other names"
        lahar.wait_for_log("the metrics source has other names, such as '10.0.0.7'")
        stage[0] = "right"
        check_the_hot_node_is_avoided(cluster, lahar)
        assert "ssword" not in lahar.output() + Terminal(cluster.kubeconfig)("snapshot")


def test_the_custom_metrics_api(cluster, machines, tmp_path):
    version = "custom.metrics.k8s.io/v1beta1"

    def adapter(request):
        if "/nodes/" not in request.path:
            listed = {"kind": "APIResourceList", "groupVersion": version, "resources": []}
            return (200, listed) if request.path.endswith(version) else (404, {})
        items = [
            {
                "describedObject": {"kind": "Node", "name": name},
                "timestamp": timestamp(int(time.time())),
                "value": f"{round(1000 * busy)}m" if "cpu" in request.path else "250m",
            }
            for name, busy in BUSY.items()
        ]
        return 200, {"kind": "MetricValueList", "apiVersion": version, "items": items}

    with serving(adapter, self_signed(tmp_path)) as port:
        outside = {"type": "ExternalName", "externalName": "localhost"}
        spec = {
            "group": "custom.metrics.k8s.io",
            "version": "v1beta1",
            "insecureSkipTLSVerify": True,
        }
        spec |= {"groupPriorityMinimum": 100, "versionPriority": 100}
        spec["service"] = {"namespace": "default", "name": "adapter", "port": port}
        name = "v1beta1.custom.metrics.k8s.io"
        cluster.create(manifest("v1", "Service", "default/adapter", spec=outside))
        cluster.kubectl(
            "create",
            "-f-",
            stdin=[manifest("apiregistration.k8s.io/v1", "APIService", name, spec=spec)],
        )
        try:
            configure(cluster, type="prometheus_adaptor")
            lahar = cluster.run_lahar()
            check_the_hot_node_is_avoided(cluster, lahar)
            lahar.stop()
        finally:
            cluster.kubectl("delete", "apiservice", name)


def self_signed(folder):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=adapter")
    times = (datetime(year, 1, 1, tzinfo=UTC) for year in (2020, 2099))
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *times)
    pem = serialization.Encoding.PEM
    text = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "tls.pem").write_bytes(
        text + certificate.sign(key, hashes.SHA256()).public_bytes(pem)
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "tls.pem")
    return context
