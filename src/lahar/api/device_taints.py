"""The taints of a device: its own, and those that DeviceTaintRules add."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from lahar.api.core import Taint
from lahar.api.device_selectors import selects
from lahar.api.devices import Device, DeviceClass, DeviceTaintRule, ResourceSliceSpec
from lahar.api.errors import InputError
from lahar.api.taints import HARD_EFFECTS


def device_taints(
    device: Device,
    within: ResourceSliceSpec,
    rules: Iterable[DeviceTaintRule],
    classes: Mapping[str, DeviceClass],
) -> tuple[Taint, ...]:
    """Those that a request must tolerate."""
    taints = list(device.taints)
    for rule in rules:
        selector, taint = rule.spec.device_selector, rule.spec.taint
        if selector is None or taint is None:
            continue
        named = (selector.driver, selector.pool, selector.device)
        actual = (within.driver, within.pool.name, device.name)
        if any(name not in ("", own) for name, own in zip(named, actual, strict=True)):
            continue
        device_class = classes.get(selector.device_class_name)
        if selector.device_class_name and device_class is None:
            continue
        selectors = (*(device_class.spec.selectors if device_class else ()), *selector.selectors)
        with suppress(InputError):  # as in Kubernetes, a rule that fails taints nothing
            if selects(selectors, within.driver, device):
                taints.append(taint)
    return tuple(each for each in taints if each.effect in HARD_EFFECTS)
