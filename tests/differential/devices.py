"""Random nodes with devices, claims that hold some of them, and pods that ask for more."""

from random import Random

from tests.builders import node, pod
from tests.devices import (
    CLASS,
    DRIVER,
    allocated,
    attribute,
    device,
    device_class,
    exactly,
    resource_claim,
    resource_slice,
    taint_rule,
    uses,
)

NIC, MIG, SHARED, FABRIC = (f"{name}.example.com" for name in ("nic", "mig", "vf", "fabric"))
EXTENDED = "example.com/gpu"
ROOT = "resource.kubernetes.io/pcieRoot"
_REAL = "!has(device.attributes['test.example.com'].padding)"
CLASSES = [
    device_class(CLASS, f"device.driver == '{DRIVER}'", _REAL, extendedResourceName=EXTENDED),
    *(
        device_class(each, f"device.driver == '{each}'", _REAL)
        for each in (NIC, MIG, SHARED, FABRIC)
    ),
]
_MEMORY = f"device.capacity['{DRIVER}'].memory"
_SELECTORS = [
    f"{attribute('model')} == 'a100'",
    f"{attribute('model')} in ['h100', 't4'] && {attribute('index')} < 3",
    f"{attribute('model')}.upperAscii().matches('^[AH]1')",
    f"{_MEMORY}.compareTo(quantity('40Gi')) >= 0",
    f"{_MEMORY}.isLessThan(quantity('80G'))",
    f"{_MEMORY}.sub(quantity('16384Mi')) == quantity('0')",
    f"{attribute('firmware')}.isGreaterThan(semver('1.9.0'))",
    f"{attribute('firmware')}.major() == 2 || {attribute('firmware')}.minor() == 9",
    f"{attribute('firmware')}.compareTo(semver('2.0.0-rc.10')) <= 0",
    f"device.attributes['{DRIVER}'].?ecc.orValue(false)",
    f"cel.bind(own, device.attributes['{DRIVER}'], !has(own.ecc) && own.index != 1)",
    "!has(device.attributes['other.example.com'].colour)",
    f"device.attributes['{DRIVER}'].exists(key, key == 'ecc')",
]
_POLICIES = [
    {},
    {"default": "10Gi", "validRange": {"min": "10Gi", "step": "10Gi", "max": "30Gi"}},
    {"default": "8Gi", "validValues": ["8Gi", "16Gi", "32Gi"]},
    {"default": "4Gi", "validRange": {"min": "4Gi"}},
]
_TOLERATIONS = [
    {"key": "broken", "operator": "Exists"},
    {"key": "hot", "value": "yes", "effect": "NoSchedule"},
    {"operator": "Exists", "effect": "NoExecute"},
]
_PROFILES = {"whole": [range(4)], "half": [range(2), range(2, 4)], "quarter": [[0], [1], [2], [3]]}


def _padded(devices, **fields):
    """kube-scheduler 1.34 looks for a request's Nth device at place N of its slice. It panics if
    the slice is shorter, and checks the capacity of another device. So slices are padded with
    devices of no class, and each shared device has a slice of its own."""
    padding = {"test.example.com/padding": True}
    return devices + [
        device(f"{devices[0]['name']}-{n}", padding, **fields) for n in range(5 * bool(devices))
    ]


class RandomDevices:
    def __init__(self, seed, nodes=10, pods=60):
        self._rng = rng = Random(seed)
        self.objects, self.feature_of = [], {}
        self._names = [f"n{index}" for index in range(nodes)]
        for name in self._names:
            listed = rng.choice([0, 0, 0, 2])
            labels = {"rack": rng.choice("ab"), "plugin": str(listed)}
            self.objects.append(node(name, labels=labels, resources={EXTENDED: listed}))
            self._publish(name)
        term = {"matchExpressions": [{"key": "rack", "operator": "In", "values": ["a"]}]}
        rack = {"nodeSelectorTerms": [term]}
        links = [device("near", nodeSelector=rack), device("far", allNodes=True)]
        links = _padded([*links, device("own", nodeName="n1")], allNodes=True)
        in_rack = _padded([device("left"), device("right")])
        self.objects += [
            resource_slice(None, in_rack, driver=FABRIC, pool="rack", nodeSelector=rack),
            resource_slice(None, links, driver=FABRIC, pool="mixed", perDeviceNodeSelection=True),
            taint_rule("rule", driver=DRIVER, pool=rng.choice(self._names), device="gpu-0"),
        ]
        for index in range(pods):
            feature = list(FEATURES)[index % len(FEATURES)]
            self.feature_of[f"default/p{index}"] = feature
            options = FEATURES[feature](self, f"p{index}")
            self.objects.append(pod(f"p{index}", schedulerName="default-scheduler", **options))

    def _publish(self, name):
        rng = self._rng
        model, memory = rng.choice([("a100", "40Gi"), ("h100", "80Gi"), ("t4", "16Gi")])
        gpus = []
        for index in range(rng.choice([0, 1, 2, 4, 4, 6])):
            about = {"model": model, "index": index, ROOT: f"pci{rng.randrange(3)}"}
            about["firmware"] = {"version": rng.choice(["1.9.0", "1.10.2", "2.0.0-rc.2", "2.0.0"])}
            about |= {"ecc": rng.random() < 0.7} if rng.random() < 0.5 else {}
            taint = {
                "key": "hot",
                "value": "yes",
                "effect": rng.choice(["NoSchedule", "NoExecute"]),
            }
            taints = [taint] * (rng.random() < 0.15)
            gpus.append(device(f"gpu-{index}", about, memory=memory, taints=taints))
        cut = rng.randint(0, len(gpus))
        self.objects += [
            resource_slice(name, _padded(gpus[:cut]), name=f"{name}-a", generation=2, slices=2),
            resource_slice(name, _padded(gpus[cut:]), name=f"{name}-b", generation=2, slices=2),
            *[resource_slice(name, 8, name=f"{name}-old")] * (rng.random() < 0.3),
        ]
        nics = [
            device(f"nic-{n}", {ROOT: f"pci{rng.randrange(3)}"}) for n in range(rng.randrange(4))
        ]
        cards = [f"card-{index}" for index in range(rng.randrange(3))]
        parts = [
            device(
                f"{card}-{profile}-{index}",
                {"profile": profile, "parent": card},
                draws={card: {f"slice-{each}": 1 for each in slices}},
            )
            for card in cards
            for profile, placements in _PROFILES.items()
            for index, slices in enumerate(placements)
        ]
        counters = {card: {f"slice-{each}": 1 for each in range(4)} for card in cards}
        shared = [
            device(f"vf-{index}", memory="40Gi", policy=rng.choice(_POLICIES))
            for index in range(rng.randrange(3))
        ]
        self.objects += [
            resource_slice(name, nics, driver=NIC),
            resource_slice(name, parts, driver=MIG, counters=counters),
            *(
                resource_slice(name, [each], driver=SHARED, name=f"{name}-{n}", slices=len(shared))
                for n, each in enumerate(shared)
            ),
        ]
        # At most one part of each card, as parts that overlap cannot both be allocated.
        held = [rng.choice([p for p in parts if p["name"].startswith(card)]) for card in cards]
        for driver, devices, chance in (
            (DRIVER, gpus, 0.25),
            (MIG, held, 0.7),
            (SHARED, shared, 0.6),
        ):
            for each in (each["name"] for each in devices if rng.random() < chance):
                self._take(name, driver, each)

    def _take(self, name, driver, held):
        status, admin = allocated(name, held, driver=driver, reserved=True), False
        result = status["allocation"]["devices"]["results"][0]
        if driver == SHARED:
            result["shareID"] = f"00000000-0000-4000-8000-{self._rng.getrandbits(48):012x}"
            result["consumedCapacity"] = {"memory": self._rng.choice(["10Gi", "20Gi", "32Gi"])}
        elif driver == DRIVER and self._rng.random() < 0.2:
            admin = result["adminAccess"] = True
        request = exactly(of=driver, **{"adminAccess": True} if admin else {})
        self.objects.append(resource_claim(f"held-{name}-{held}", request, status=status))

    def _claim(self, name, *requests, **fields):
        self.objects.append(resource_claim(name, *requests, **fields))
        return uses(claims=[name])

    def _gpus(self, count=None, **fields):
        expressions = self._rng.sample(_SELECTORS, self._rng.choice([0, 1, 1]))
        return exactly(count or self._rng.choice([1, 1, 2, 3]), *expressions, **fields)

    def _part(self):
        profile = self._rng.choice(list(_PROFILES))
        wanted = f"{attribute('profile', MIG)} == '{profile}'"
        return exactly(self._rng.choice([1, 1, 2]), wanted, of=MIG)

    def _share(self):
        return exactly(of=SHARED, memory=self._rng.choice([None, "1Gi", "11Gi", "20Gi", "31Gi"]))

    def _selectors(self, name):
        return self._claim(name, exactly(1, *self._rng.sample(_SELECTORS, self._rng.randint(1, 2))))

    def _several_claims(self, name):
        for index in range(2):
            self._claim(f"{name}-{index}", *(self._gpus() for _ in range(self._rng.randint(1, 2))))
        return uses(claims=[f"{name}-0", f"{name}-1"])

    def _all(self, name):
        return self._claim(name, self._gpus("All"), *[self._gpus(1)] * (self._rng.random() < 0.3))

    def _constraints(self, name):
        constraint = {"matchAttribute": ROOT} | self._rng.choice([{}, {}, {"requests": ["r0"]}])
        return self._claim(name, self._gpus(), exactly(of=NIC), constraints=[constraint])

    def _first_available(self, name):
        choices = [self._gpus(), self._gpus(4), self._part()]
        self._rng.shuffle(choices)
        # kube-scheduler 1.34 applies the selectors of an `All` to the entry before it too.
        choices[0] = self._gpus("All") if self._rng.random() < 0.4 else choices[0]
        # It also gives no verdicts, but an error, if a constraint rules out a device of an `All`.
        whole = ["r0", "r0/a0"] * ("count" in choices[0])
        named = [self._rng.choice([*whole, "r0/a1"]), "r1"]
        constraint = {"matchAttribute": ROOT, "requests": named}
        return self._claim(name, choices, self._gpus(1), constraints=[constraint])

    def _partitions(self, name):
        # With no constraint: kube-scheduler 1.34 keeps the counters of a device that fails one.
        return self._claim(name, *(self._part() for _ in range(self._rng.randint(1, 2))))

    def _taints(self, name):
        tolerations = self._rng.sample(_TOLERATIONS, self._rng.randint(1, 2))
        return self._claim(name, exactly(self._rng.choice([2, 4, "All"]), tolerations=tolerations))

    def _admin_access(self, name):
        watching = self._gpus(self._rng.choice([1, 2, 4, "All"]), adminAccess=True)
        return self._claim(name, watching, *[self._gpus(1)] * (self._rng.random() < 0.4))

    def _capacity(self, name):
        if self._rng.random() < 0.2:
            return self._claim(name, exactly(memory=self._rng.choice(["17Gi", "41Gi"])))
        return self._claim(name, *(self._share() for _ in range(self._rng.randint(1, 3))))

    def _remote(self, name):
        return self._claim(name, exactly(self._rng.randint(2, 4), of=FABRIC))

    def _extended(self, name):
        # Beside a claim, kube-scheduler 1.34 wants devices even where a device plugin serves.
        claim = {}
        if self._rng.random() < 0.3:
            claim = self._claim(name, self._gpus(1)) | {"nodeSelector": {"plugin": "0"}}
        return claim | {"resources": {EXTENDED: self._rng.randint(1, 3)}}

    def _allocated(self, name):
        status = allocated(self._rng.choice(self._names), f"{name}-device", reserved=True)
        self._claim(name, status=status)
        self._claim(f"{name}-more", exactly(of=NIC))
        return uses(claims=[name, *[f"{name}-more"] * (self._rng.random() < 0.5)])


FEATURES = {
    "selectors": RandomDevices._selectors,
    "several claims": RandomDevices._several_claims,
    "All": RandomDevices._all,
    "constraints": RandomDevices._constraints,
    "firstAvailable": RandomDevices._first_available,
    "partitions": RandomDevices._partitions,
    "taints": RandomDevices._taints,
    "admin access": RandomDevices._admin_access,
    "capacity": RandomDevices._capacity,
    "devices off the node": RandomDevices._remote,
    "extended resources": RandomDevices._extended,
    "allocated claims": RandomDevices._allocated,
}
