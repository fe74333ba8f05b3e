"""Builders of DRA objects: classes, slices and claims of devices."""

from tests.builders import manifest

VERSION = "resource.k8s.io/v1"
DRIVER = CLASS = "gpu.example.com"
DEVICES = f"deviceclass/{CLASS}"
_TYPES = {str: "string", int: "int", bool: "bool"}


def selectors(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def attribute(name, driver=DRIVER):
    return f"device.attributes['{driver}'].{name}"


def device_class(name=CLASS, *expressions, at=None, **spec):
    chosen = selectors(*expressions or [f"device.driver == '{name}'"])
    return manifest(VERSION, "DeviceClass", name, spec={"selectors": chosen} | spec, at=at)


def device(name, attributes=None, *, memory=None, policy=None, draws=None, **fields):
    """`draws` gives, by counter set, the amounts of its counters. With `policy` it is shared."""
    made = {"name": name} | fields
    if attributes:
        made["attributes"] = {
            key: value if isinstance(value, dict) else {_TYPES[type(value)]: value}
            for key, value in attributes.items()
        }
    if memory:
        made["capacity"] = {"memory": {"value": memory}}
    if policy is not None:
        made["allowMultipleAllocations"] = True
        made["capacity"]["memory"] |= {"requestPolicy": policy} if policy else {}
    if draws:
        made["consumesCounters"] = [
            {"counterSet": key, "counters": _counters(each)} for key, each in draws.items()
        ]
    return made


def resource_slice(node, devices=1, *, driver=DRIVER, pool=None, name=None, **rest):
    """`devices` may be a number. With no `node`, say in the spec which nodes reach it."""
    if isinstance(devices, int):
        devices = [device(f"gpu-{index}") for index in range(devices)]
    meta = {key: rest.pop(key) for key in ("at", "delete_at") if key in rest}
    about = {"name": pool or node, "generation": rest.pop("generation", 1)}
    about["resourceSliceCount"] = rest.pop("slices", 1)
    spec = {"driver": driver, "pool": about, "devices": devices}
    if counters := rest.pop("counters", None):
        spec["sharedCounters"] = [
            {"name": k, "counters": _counters(v)} for k, v in counters.items()
        ]
    spec |= ({"nodeName": node} if node else {}) | rest
    return manifest(VERSION, "ResourceSlice", name or f"{pool or node}-{driver}", spec=spec, **meta)


def exactly(count=1, *expressions, of=CLASS, memory=None, **fields):
    """A request. `count` may be "All"."""
    made = {"deviceClassName": of} | (
        {"allocationMode": "All"} if count == "All" else {"count": count}
    )
    made |= {"selectors": selectors(*expressions)} if expressions else {}
    return made | ({"capacity": {"requests": {"memory": memory}}} if memory else {}) | fields


def wanting(*requests, **fields):
    """A claim's spec, with requests r0, r1... A list is a `firstAvailable` of a0, a1..."""
    made = [
        {"name": f"r{index}", "exactly": each}
        if isinstance(each, dict)
        else {
            "name": f"r{index}",
            "firstAvailable": [{"name": f"a{n}"} | one for n, one in enumerate(each)],
        }
        for index, each in enumerate(requests or [exactly()])
    ]
    return {"devices": {"requests": made} | fields}


def claim_template(name, *requests, at=None, delete_at=None, **fields):
    spec = {"spec": wanting(*requests, **fields)}
    return manifest(VERSION, "ResourceClaimTemplate", name, spec=spec, at=at, delete_at=delete_at)


def resource_claim(name, *requests, status=None, at=None, **fields):
    spec = wanting(*requests, **fields)
    return manifest(VERSION, "ResourceClaim", name, spec=spec, status=status, at=at)


def allocated(node, *names, driver=DRIVER, reserved=False):
    """A claim's status. If `reserved`, something other than a pod uses it."""
    results = [{"request": "r0", "driver": driver, "pool": node, "device": each} for each in names]
    field = {"key": "metadata.name", "operator": "In", "values": [node]}
    selector = {"nodeSelectorTerms": [{"matchFields": [field]}]}
    status = {"allocation": {"devices": {"results": results}, "nodeSelector": selector}}
    other = {"apiGroup": "example.com", "resource": "machines", "name": "vm", "uid": "vm-1"}
    return status | ({"reservedFor": [other]} if reserved else {})


def taint_rule(name, effect="NoSchedule", *, at=None, delete_at=None, **selector):
    spec = {"deviceSelector": selector, "taint": {"key": "broken", "effect": effect}}
    times = {"at": at, "delete_at": delete_at}
    return manifest("resource.k8s.io/v1alpha3", "DeviceTaintRule", name, spec=spec, **times)


def uses(*templates, claims=()):
    """The keyword that gives a pod, or a Job's pods, these templates and claims."""
    named = [{"resourceClaimTemplateName": each} for each in templates]
    named += ({"resourceClaimName": each} for each in claims)
    return {"resourceClaims": [{"name": f"c{index}"} | each for index, each in enumerate(named)]}


def _counters(amounts):
    return {name: {"value": str(value)} for name, value in amounts.items()}
