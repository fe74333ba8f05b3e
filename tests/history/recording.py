"""Records simulations and real clusters, and reads the history as a user does."""

import json
import re
import sys
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from lahar.sandbox.process import Child, free_port
from tests.builders import inputs_of
from tests.chart import NAMESPACE, rendered
from tests.cli.terminal import Terminal
from tests.live import eventually

lahar = Terminal()


def record_simulation(database, *objects, flags=""):
    """Simulate into the database, and return the report."""
    text = json.dumps([each.manifest for each in inputs_of(*objects).objects])
    return json.loads(lahar(f"simulate - -o json {flags} --database", database, stdin=text))


def read(database, line):
    return json.loads(lahar(f"{line} -o json --database", database))


def jobs(database, flags=""):
    return {each["name"]: each for each in read(database, f"history {flags}")["jobs"]}


def runs(database, flags=""):
    return read(database, f"history --runs {flags}")["runs"]


def gpu_hours(database, by, flags=""):
    rows = read(database, f"usage --by={by} {flags}")["usage"]
    return {"/".join(row[key] for key in by.split(",") if key): row["gpuHours"] for row in rows}


def replay(database, flags=""):
    """The report of the history's replay, with its jobs by name."""
    text = lahar(f"import history {flags} --database", database)
    report = json.loads(lahar("simulate - -o json", stdin=text))
    return report | {"jobs": {each["job"].partition("/")[2]: each for each in report["jobs"]}}


def recorder_user(cluster):
    """Credentials with the rights that the chart gives the recorder, and no others."""
    objects = rendered("recorder.enabled=true", release="tested")
    own = (each for each in objects if each["metadata"]["name"] == "tested-lahar-recorder")
    cluster.create([each for each in own if re.search("Role|ServiceAccount", each["kind"])])
    return {"token": cluster.token_for(NAMESPACE, "tested-lahar-recorder")}


class Recorder(Child):
    """One `lahar record`, which stores every 50 ms. `prelude` is Python to run first."""

    def __init__(self, cluster, database, user, *flags, server="", prelude="pass"):
        folder, self._port = cluster.plane.directory, free_port()
        kubeconfig = cluster.plane.write_kubeconfig(folder / "recorder.kubeconfig", user, server)
        code = "from lahar.history import database, recorder, tracker; recorder.INTERVAL = 0.05; "
        code += f"{prelude}; from lahar.cli.app import main; main()"
        command = [sys.executable, "-c", code, "record", f"--kubeconfig={kubeconfig}", *flags]
        command += [f"--database={database}", f"--listen-address=127.0.0.1:{self._port}"]
        super().__init__(command, folder / f"recorder-{self._port}.log")
        cluster.children.append(self)

    def stop(self, grace=0):
        print(self.output())
        return super().stop(grace)

    def wait_for_log(self, text):
        eventually(lambda: text in self.output() or not self.running)
        assert text in self.output()
        assert "Traceback" not in self.output()
        return self

    def wait_until_ready(self):
        return self.wait_for_log("recording into")

    def samples(self):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{self._port}/metrics", timeout=10) as page:
            text = page.read().decode()
        return text, [each for f in text_string_to_metric_families(text) for each in f.samples]

    def metric(self, name):
        return sum(each.value for each in self.samples()[1] if each.name == name)
