"""Refuses the classes, slices and claims of devices that an API server would."""

from lahar.api.device_claims import check_claim
from lahar.api.devices import ResourceClaim, ResourceClaimTemplate, ResourceSlice
from lahar.api.errors import InputError, at
from lahar.api.meta import Object
from lahar.api.quantity import parse_quantity

_MOST_DEVICES = 128


def check_devices(obj: Object) -> None:
    """Selectors are left to the scheduler, where one that fails stops only the jobs that use it."""
    if isinstance(obj, ResourceClaim):
        with at("spec.devices"):
            check_claim(obj.spec.devices)
    elif isinstance(obj, ResourceClaimTemplate):
        with at("spec.spec.devices"):
            check_claim(obj.spec.spec.devices)
    elif isinstance(obj, ResourceSlice):
        spec = obj.spec
        if not (spec.driver and spec.pool.name):
            raise InputError("spec: driver and pool.name are required")
        ways = (spec.node_name, spec.node_selector, spec.all_nodes, spec.per_device_node_selection)
        if sum(map(bool, ways)) != 1:
            raise InputError(
                "spec: it needs one of nodeName, nodeSelector, allNodes and perDeviceNodeSelection"
            )
        if len(spec.devices) > _MOST_DEVICES:
            raise InputError(f"spec.devices: a slice has at most {_MOST_DEVICES} devices")
        for index, device in enumerate(spec.devices):
            for name, capacity in device.capacity.items():
                with at(f"spec.devices[{index}].capacity[{name}]"):
                    parse_quantity(capacity.value)
