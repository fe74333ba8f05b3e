"""Random clusters, with pending pods that each try one filter, or several at once."""

import random

from tests import storage
from tests.builders import GPU, amounts, manifest, node, pod
from tests.storage import HOST, ZONE

NAMESPACES = {"red": {"team": "a"}, "green": {"team": "a"}, "blue": {"team": "b"}}
APPS = ("web", "db", "train")
ZONES = ("z1", "z2", "z3")
KEYS = (HOST, ZONE, "rack")
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"
CORDON = {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}
FEATURES = {}


def feature(*names):
    """Register a method that, given one of these names, returns options for `pod`."""

    def register(method):
        FEATURES.update(dict.fromkeys(names, method))
        return method

    return register


class RandomCluster:
    def __init__(self, seed, pods_per_feature=2):
        self.random = random.Random(seed)
        self.objects = []
        self.feature_of = {}
        self._serial = 0
        self._used = {name: [] for name in NAMESPACES}
        self._hosts = [f"n{number}" for number in range(10)]
        self._add_nodes()
        self._add_storage()
        for _ in range(30):
            self._add_running()
        for name in FEATURES:
            for _ in range(pods_per_feature):
                self._add_pending(name, [name])
        for _ in range(10 * pods_per_feature):
            self._add_pending("mixed", self.random.sample(list(FEATURES), 3))

    def pick(self, *choices):
        return self.random.choice(choices)

    def some(self, choices, most=2):
        return self.random.sample(choices, self.random.randint(1, most))

    def maybe(self, chance, **fields):
        return fields if self.random.random() < chance else {}

    def name(self, prefix):
        self._serial += 1
        return f"{prefix}{self._serial}"

    def _add_nodes(self):
        for name in self._hosts:
            labels = self.maybe(0.85, **{ZONE: self.pick(*ZONES)})
            labels |= self.maybe(0.7, rack=self.pick("r1", "r2", "r3", "r4"))
            labels |= self.maybe(0.8, cores=self.pick("4", "8", "16", "many"))
            labels |= self.maybe(0.15, **{OLD_ZONE: self.pick(*ZONES)})
            effects = ("NoSchedule", "NoExecute", "PreferNoSchedule")
            taints = [f"{k}={self.pick('x', 'y')}:{self.pick(*effects)}" for k in self.some("ab")]
            size = {"cpu": self.pick(4, 8, 16), "memory": self.pick("8Gi", "32G")}
            size |= {"gpus": self.pick(0, 2, 8), "pods": self.pick(3, 4, 110, 110, 110, 110)}
            spec = self.maybe(0.3, taints=taints) | self.maybe(0.12, unschedulable=True)
            self.objects.append(node(name, labels=labels, **size, **spec))

    def _add_storage(self):
        self.objects += [
            storage.storage_class("static", provisioner=None),
            storage.storage_class("now", late=False),
            storage.storage_class("zonal", zones=self.some(ZONES)),
            storage.storage_class("lvm", provisioner="lvm.example.com"),
            storage.capacity_driver("lvm.example.com"),
        ]
        for host in self._hosts:
            self.objects.append(storage.csi_node(host, limit=self.pick(None, 1, 2, 3, 5)))
            near = self.pick({HOST: host}, {HOST: host}, {ZONE: self.pick(*ZONES)})
            largest = self.maybe(0.3, maximumVolumeSize=self.pick("5Gi", "20Gi"))
            size = self.pick("1Gi", "10Gi", "50Gi")
            self.objects.append(storage.capacity(f"red/{host}", "lvm", size, near, **largest))
        for _ in range(14):
            near = self.pick(*[(HOST, self.pick(*self._hosts))] * 5, (ZONE, self.pick(*ZONES)))
            mode = self.pick("ReadWriteOnce", "ReadWriteOnce", "ReadWriteOnce", "ReadWriteMany")
            made = storage.volume(
                self.name("spare"),
                "static",
                self.pick("5Gi", "10Gi", "20Gi"),
                mode,
                near=near,
                labels={"disk": self.pick("ssd", "hdd")},
                **self.maybe(0.1, volumeMode="Block"),
            )
            phase = self.pick(*["Available"] * 9, "Released")
            self.objects.append(made | {"status": {"phase": phase}})

    def _add_running(self):
        namespace = self.pick(*NAMESPACES)
        options = {"cpu": self.pick(0, "500m", 1, 2), "memory": self.pick(0, "1Gi", "3G")}
        options |= {"gpus": self.pick(0, 0, 1), "labels": self._labels()}
        if self.random.random() < 0.25:
            options |= self._ports(None, namespace)
        if self.random.random() < 0.12:
            term = self._term() | {"labelSelector": {"matchLabels": {"shy": "yes"}}}
            options["affinity"] = {"podAntiAffinity": {REQUIRED: [term]}}
        if self.random.random() < 0.4:
            mode = self.pick("ReadWriteOnce", "ReadWriteOncePod")
            used = self._bound(namespace, mode=mode)
            self._used[namespace].append((used, mode))
            options["volumes"] = storage.mounts(used)
        made = pod(f"{namespace}/{self.name('old')}", node=self.pick(*self._hosts), **options)
        made["spec"]["schedulerName"] = "default-scheduler"
        fate = self.pick(*[None] * 8, "Succeeded", "terminating")
        if fate == "terminating":
            made["metadata"]["labels"]["terminating"] = "yes"
        elif fate:
            made["status"] = {"phase": fate}
        self.objects.append(made)

    def _add_pending(self, label, features):
        namespace, name = self.pick(*NAMESPACES), self.name("p")
        self._pending = name
        options = {"labels": self._labels(), "schedulerName": "default-scheduler"}
        # What it is not about must seldom hide what it is about.
        options |= self.maybe(0.7, tolerations=[{"operator": "Exists"}])
        for each in features:
            more = FEATURES[each](self, each, namespace)
            options["affinity"] = options.get("affinity", {}) | more.pop("affinity", {})
            options |= more
        if "whole" in options:
            whole = options.pop("whole")
            options |= {"cpu": 0, "memory": 0, "initContainers": [], "runtimeClassName": None}
            made = pod(f"{namespace}/{name}", **options)
            made["spec"]["resources"] = whole
        else:
            made = pod(f"{namespace}/{name}", **options)
        self.feature_of[f"{namespace}/{name}"] = label
        self.objects.append(made)

    def _labels(self):
        return {"app": self.pick(*APPS)} | self.maybe(0.7, version=self.pick("1", "2"))

    def _selector(self):
        return self.pick(
            *[{"matchLabels": {"app": self.pick(*APPS)}}] * 4,
            {"matchExpressions": [{"key": "app", "operator": "In", "values": self.some(APPS)}]},
            {"matchExpressions": [{"key": "app", "operator": "NotIn", "values": self.some(APPS)}]},
            {"matchExpressions": [{"key": "version", "operator": "DoesNotExist"}]},
            {},
        )

    def _term(self):
        term = {"topologyKey": self.pick(*KEYS), "labelSelector": self._selector()}
        return term | self.maybe(0.3, namespaces=self.some(list(NAMESPACES)))

    def _init(self, **fields):
        wanted = amounts(cpu=self.pick(1, 2, 3, 5))
        return {"name": self.name("i"), "image": "i", "resources": {"requests": wanted}, **fields}

    def _bound(self, namespace, **options):
        name = self.name("disk")
        self.objects += storage.bound(name, namespace=namespace, **options)
        return name

    def _claim(self, namespace, *spec, **options):
        name = self.name("claim")
        self.objects.append(storage.claim(f"{namespace}/{name}", *spec, **options))
        return name

    @feature("requests")
    def _requests(self, *_):
        return {"cpu": self.pick("1500m", 3, 5, 9), "memory": self.pick(0, "4Gi", "8G", "29Gi")}

    @feature("extended resources")
    def _extended(self, *_):
        return {"resources": {GPU: self.pick(1, 2, 7)}}

    @feature("init containers")
    def _init_containers(self, *_):
        return {"cpu": 1, "initContainers": [self._init(), self._init()]}

    @feature("sidecars")
    def _sidecars(self, *_):
        inits = [
            self._init(restartPolicy="Always"),
            self._init(),
            self._init(restartPolicy="Always"),
        ]
        return {"cpu": self.pick(0, 2), "initContainers": self.some(inits[:2]) + inits[2:]}

    @feature("overhead")
    def _overhead(self, *_):
        return {"cpu": self.pick(1, 2, 5), "runtimeClassName": "heavy"}

    @feature("pod-level resources")
    def _pod_level(self, *_):
        return {"whole": {self.pick("requests", "limits"): amounts(cpu=self.pick(3, 5, 9))}}

    @feature("pod count")
    def _pod_count(self, *_):
        return {}

    @feature("cordon")
    def _cordon(self, *_):
        own = [{"key": key, "operator": "Exists"} for key in "ab"]
        return {"tolerations": own + self.pick([], [], [CORDON])}

    @feature("taints")
    def _taints(self, *_):
        tolerations = [
            {"key": key}
            | self.pick({"operator": "Exists"}, {"value": self.pick("x", "y")})
            | self.maybe(0.5, effect=self.pick("NoSchedule", "NoExecute"))
            for key in self.some("ab")
        ]
        return {"tolerations": [CORDON, *tolerations]}

    @feature("node selector")
    def _node_selector(self, *_):
        return {"nodeSelector": {ZONE: self.pick(*ZONES)} | self.maybe(0.3, rack="r1")}

    @feature("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "matchFields")
    def _node_affinity(self, operator, _):
        def term():
            if operator == "matchFields":
                named = {"key": "metadata.name", "values": [self.pick(*self._hosts)]}
                return {"matchFields": [named | {"operator": self.pick("In", "NotIn")}]}
            values = self.some(("4", "8", "16"), 2 if operator.endswith("In") else 1)
            asked = {"key": "cores", "operator": operator}
            asked |= {} if "Exist" in operator else {"values": values}
            more = self.pick([], [], [{"key": "rack", "operator": "Exists"}])
            return {"matchExpressions": [asked, *more]}

        terms = [term() for _ in range(self.pick(1, 1, 2))] + self.pick([], [], [{}])
        return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}

    @feature("host ports")
    def _ports(self, *_):
        port = {"containerPort": 80, "hostPort": self.pick(80, 80, 81)}
        port |= self.maybe(0.2, protocol="UDP")
        port |= self.maybe(0.4, hostIP=self.pick("0.0.0.0", "127.0.0.1", "127.0.0.2"))
        if self.random.random() < 0.3:
            policy = self.maybe(0.6, restartPolicy="Always")
            return {"initContainers": [{"name": "i", "image": "i", "ports": [port], **policy}]}
        return {"container": {"ports": [port]}}

    @feature("pod affinity", "pod anti-affinity", "namespace selector", "affinity label keys")
    def _pod_affinity(self, name, _):
        terms = [self._term() for _ in range(self.pick(1, 1, 2))]
        if name == "namespace selector":
            terms[0]["namespaceSelector"] = self.pick(
                {}, {"matchLabels": {"team": self.pick(*"ab")}}
            )
        if name == "affinity label keys":
            terms[0]["labelSelector"] = {"matchLabels": {"app": self.pick(*APPS)}}
            terms[0][self.pick("matchLabelKeys", "mismatchLabelKeys")] = ["version"]
        sides = {"pod affinity": "podAffinity", "pod anti-affinity": "podAntiAffinity"}
        return {"affinity": {sides.get(name) or self.pick(*sides.values()): {REQUIRED: terms}}}

    @feature("affinity to itself")
    def _to_itself(self, *_):
        labels = {"app": self.pick("new", "new", *APPS)}
        terms = [
            {"topologyKey": key, "labelSelector": {"matchLabels": labels}}
            for key in self.some(KEYS)
        ]
        return {"labels": labels, "affinity": {"podAffinity": {REQUIRED: terms}}}

    @feature("symmetric anti-affinity")
    def _symmetric(self, *_):
        return {"labels": {"shy": "yes"}}

    @feature("spread", "minDomains", "nodeAffinityPolicy", "nodeTaintsPolicy", "spread label keys")
    def _spread(self, name, _):
        rules = [
            {"topologyKey": key, "maxSkew": self.pick(1, 1, 2), "labelSelector": self._selector()}
            | {"whenUnsatisfiable": "DoNotSchedule"}
            for key in self.some(KEYS)
        ]
        options = {"topologySpreadConstraints": rules}
        if name == "minDomains":
            rules[0][name] = self.pick(2, 3, 4, 12)
        elif name == "spread label keys":
            rules[0]["labelSelector"] = self.pick({}, {"matchLabels": {"app": self.pick(*APPS)}})
            rules[0]["matchLabelKeys"] = ["version"]
        elif name != "spread":
            rules[0][name] = self.pick("Honor", "Ignore")
            narrow = self._node_affinity("In", None)
            options |= narrow if name == "nodeAffinityPolicy" else self._taints()
        return options

    @feature("scheduling gates")
    def _gates(self, *_):
        return self.maybe(0.5, schedulingGates=[{"name": "example.com/wait"}])

    @feature("volume affinity", "volume zone")
    def _bound_volume(self, name, namespace):
        where = {"near": (ZONE, *self.some(ZONES))}
        if name == "volume zone":
            where = {"labels": {self.pick(ZONE, OLD_ZONE): "__".join(self.some(ZONES))}}
        return {"volumes": storage.mounts(self._bound(namespace, **where))}

    @feature("unusable claim")
    def _unusable(self, _, namespace):
        kind = self.pick("now", "", "absent")
        name = self.pick("missing", self._claim(namespace, kind), self._bound(namespace))
        return {"volumes": storage.mounts(name)}

    @feature("static binding")
    def _static(self, _, namespace):
        def wanted():
            asked = self.maybe(0.25, selector={"matchLabels": {"disk": "ssd"}})
            asked |= self.maybe(0.15, mode="ReadWriteMany") | self.maybe(0.05, volumeMode="Block")
            return self._claim(namespace, "static", self.pick("1Gi", "8Gi", "20Gi"), **asked)

        return {"volumes": storage.mounts(*(wanted() for _ in range(self.pick(1, 1, 2))))}

    @feature("allowed topologies", "storage capacity", "selected node")
    def _dynamic(self, name, namespace):
        kind = {"allowed topologies": "zonal", "storage capacity": "lvm"}.get(name)
        marks = None if kind else {"volume.kubernetes.io/selected-node": self.pick(*self._hosts)}
        size = self.pick("5Gi", "10Gi", "30Gi")
        made = self._claim(namespace, kind or self.pick("zonal", "lvm"), size, annotations=marks)
        return {"volumes": storage.mounts(made)}

    @feature("ephemeral volume")
    def _ephemeral(self, _, namespace):
        name = f"{namespace}/{self._pending}-{self.name('scratch')}"
        fate = self.pick("owned", "owned", "foreign", None)
        if fate:
            self.objects.append(storage.claim(name, "zonal", annotations={"owner": fate}))
        return {"volumes": storage.ephemeral("zonal", name=name.rpartition("-")[2])}

    @feature("attach limit")
    def _attach_limit(self, _, namespace):
        shared = [name for name, mode in self._used[namespace] if mode == "ReadWriteOnce"]
        own = [self._bound(namespace) for _ in range(self.pick(0, 1, 2))]
        return {"volumes": storage.mounts(*own, *shared[: self.pick(0, 1, 2)])}

    @feature("ReadWriteOncePod")
    def _exclusive(self, _, namespace):
        taken = [name for name, mode in self._used[namespace] if mode == "ReadWriteOncePod"]
        return {"volumes": storage.mounts(self.pick(*taken, self._bound(namespace, mode=_ONE_POD)))}


_ONE_POD = "ReadWriteOncePod"
FIXTURES = [
    *(manifest("v1", "Namespace", name, labels=labels) for name, labels in NAMESPACES.items()),
    manifest(
        "node.k8s.io/v1", "RuntimeClass", "heavy", handler="vm", overhead={"podFixed": {"cpu": "3"}}
    ),
]
