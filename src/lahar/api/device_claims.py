"""What a claim for devices must look like, and what its devices count for in a queue."""

import math

from lahar.api.devices import MOST_DEVICES, DeviceClaim, ExactRequest
from lahar.api.errors import InputError, at
from lahar.api.quantity import DEVICE_CLASS, Resources, add, parse_quantity

_MOST_ALTERNATIVES = 8


def check_claim(claim: DeviceClaim) -> None:
    """Raise InputError for what an API server would refuse, other than a bad selector."""
    if max(len(claim.requests), len(claim.constraints)) > MOST_DEVICES:
        raise InputError(f"a claim has at most {MOST_DEVICES} requests and as many constraints")
    names = [request.name for request in claim.requests]
    for request in claim.requests:
        with at(f"request {request.name}"):
            if (request.exactly is None) == (not request.first_available):
                raise InputError("it needs either exactly or firstAvailable")
            if len(request.first_available) > _MOST_ALTERNATIVES:
                raise InputError(f"firstAvailable has at most {_MOST_ALTERNATIVES} entries")
            if names.count(request.name) > 1 or (
                len(request.alternatives) < len(request.first_available)
            ):
                raise InputError("a name is used twice")
            for each in request.alternatives.values():
                _check_request(each)
    for constraint in claim.constraints:
        if bool(constraint.match_attribute) == bool(constraint.distinct_attribute):
            raise InputError("a constraint needs either matchAttribute or distinctAttribute")
        if unknown := set(constraint.requests) - {*names, *claim.alternatives}:
            raise InputError(f"a constraint names {min(unknown)}, which is not a request")


def charge_per_device(request: ExactRequest) -> Resources:
    """By the keys of Volcano's queues: `deviceclass/CLASS`, and `CAPACITY.deviceclass/CLASS`."""
    if request.admin_access:
        return {}
    key, capacities = DEVICE_CLASS + request.device_class_name, request.capacity.requests.items()
    return {key: 1} | {f"{name}.{key}": math.ceil(parse_quantity(n)) for name, n in capacities}


def least_charge(claim: DeviceClaim) -> Resources:
    """What the claim counts for whichever alternatives and devices it gets."""
    total: Resources = {}
    for request in claim.requests:
        charges = [
            {name: n * fewest_devices(each) for name, n in charge_per_device(each).items()}
            for each in request.alternatives.values()
        ]
        for name in charges[0] if charges else ():
            if least := min(each.get(name, 0) for each in charges):
                add(total, {name: least})
    return total


def fewest_devices(request: ExactRequest) -> int:
    return 1 if request.allocation_mode == "All" else request.count


def _check_request(request: ExactRequest) -> None:
    if not request.device_class_name:
        raise InputError("deviceClassName is missing")
    if request.allocation_mode not in ("ExactCount", "All"):
        raise InputError(f"allocationMode {request.allocation_mode!r} is not ExactCount or All")
    if fewest_devices(request) < 1:
        raise InputError("count must be at least 1")
    for name, quantity in request.capacity.requests.items():
        with at(f"capacity {name}"):
            if parse_quantity(quantity) < 0:
                raise InputError(f"{quantity} is negative")
