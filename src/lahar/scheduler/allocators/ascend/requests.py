"""Reads what a pod asks of Ascend chips."""

from typing import NamedTuple

from lahar.api.device_config import VnpuModel, Vnpus
from lahar.api.pod import Pod
from lahar.api.quantity import Resources
from lahar.api.requests import container_limits

MODE = "huawei.com/vnpu-mode"
_DOMAIN = "huawei.com/"


class ContainerRequest(NamedTuple):
    """What one container wants: `chips` distinct chips that each supply this much."""

    model: VnpuModel
    chips: int
    memory: int
    cores: int
    template: str


class ChipRequest(NamedTuple):
    containers: tuple[ContainerRequest, ...]
    hami_core: bool
    """Memory is not rounded up to a template, and cores are a percentage."""
    unknown: tuple[str, ...]
    """The types of Ascend chip that it asks for and that `vnpus` lacks."""

    @property
    def fault(self) -> str:
        """Why no chip could serve it. This is no InputError, as a running pod keeps its chips."""
        for model, chips, memory, _, _ in self.containers:
            if memory > model.largest_request:
                return f"{model.resource_memory_name} is above a chip's {model.largest_request}"
            if chips > 1 and memory < model.memory_allocatable:
                return f"a container with several {model.resource_name} must take each whole"
        return ""


def chip_request(pod: Pod, vnpus: Vnpus) -> ChipRequest | None:
    # Sidecars come first, as the kubelet asks the device plugin for their chips first.
    sidecars = (each for each in pod.spec.init_containers if each.restart_policy == "Always")
    limits = [container_limits(each) for each in (*sidecars, *pod.spec.containers)]
    hami_core = pod.metadata.annotations.get(MODE) == "hami-core"
    containers = tuple(
        _container_request(model, each, hami_core=hami_core)
        for each in limits
        for model in vnpus.configs
        if each.get(model.resource_name) or each.get(model.resource_memory_name)
    )
    known = {model.resource_name for model in vnpus.configs}
    unknown = {
        name.removeprefix(_DOMAIN).removesuffix("-memory")
        for each in limits
        for name, amount in each.items()
        if amount and name.startswith(f"{_DOMAIN}Ascend") and not name.endswith("-core")
        if name.removesuffix("-memory") not in known
    } - {each.model.common_word for each in containers}
    if not containers and not unknown:
        return None
    return ChipRequest(containers, hami_core, tuple(sorted(unknown)))


def _container_request(model: VnpuModel, limits: Resources, *, hami_core: bool) -> ContainerRequest:
    memory, template = limits.get(model.resource_memory_name) or model.memory_allocatable, ""
    if not hami_core and memory <= model.largest_request:
        large_enough = [(t.memory, t.name) for t in model.templates if t.memory >= memory]
        memory, template = min(large_enough, default=(model.memory_allocatable, ""))
    chips, cores = limits.get(model.resource_name) or 1, limits.get(model.resource_core_name, 0)
    return ContainerRequest(model, chips, memory, cores, template)
