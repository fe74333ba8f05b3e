"""kube-scheduler as an oracle: it says where each pod fits, and binds none."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from lahar.api.pod import Pod
from tests.live import eventually


class Oracle:
    """An extender hears of the nodes that passed every filter, and then refuses them all."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._feasible = feasible = {}

        class Extender(BaseHTTPRequestHandler):
            def do_POST(self):
                asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                meta = asked["Pod"]["metadata"]
                feasible[meta["uid"]] = set(asked["NodeNames"])
                refused = dict.fromkeys(asked["NodeNames"], "recorded")
                body = json.dumps({"NodeNames": [], "FailedAndUnresolvableNodes": refused})
                with suppress(ConnectionError):  # it may be stopped in the middle of a retry
                    self.send_response(200)
                    self.send_header("Content-Length", str(len(body)))
                    self.end_headers()
                    self.wfile.write(body.encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Extender)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def ask(self):
        """For each pending pod, the nodes that it fits and the message of its condition.

        A new kube-scheduler lists the cluster before it judges, so it lags behind no write.
        """
        plane = self._cluster.plane
        path = plane.directory / "oracle.json"
        extender = {"filterVerb": "filter", "nodeCacheCapable": True}
        extender["urlPrefix"] = f"http://127.0.0.1:{self._server.server_port}"
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(plane.kubeconfig), "qps": 9000, "burst": 9000},
            "leaderElection": {"leaderElect": False},
            "percentageOfNodesToScore": 100,
            "extenders": [extender],
        }
        path.write_text(json.dumps(config))
        scheduler = plane.start_kube_scheduler(f"--config={path}")
        try:
            return eventually(lambda: self._answers(scheduler), 90)
        finally:
            scheduler.stop(0)

    def _answers(self, scheduler):
        if not scheduler.running:
            raise RuntimeError(scheduler.log_tail())
        answers = {}
        for pod in self._cluster.list(Pod, fields="spec.nodeName="):
            meta, conditions = pod["metadata"], pod["status"].get("conditions")
            if not conditions:
                return None
            fits = self._feasible.get(meta["uid"], set())
            answers[f"{meta['namespace']}/{meta['name']}"] = (fits, conditions[0]["message"])
        return answers
