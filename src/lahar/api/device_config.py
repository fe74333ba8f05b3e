"""The file `device-config.yaml`, in which device plugins describe MIG geometries and vNPUs."""

from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from lahar.api.documents import parse_config_file
from lahar.api.errors import InputError, at
from lahar.api.meta import Model
from lahar.api.quantity import VGPU_CORES, VGPU_MEMORY, VGPU_NUMBER, VGPU_PERCENTAGE

DEVICE_CONFIG = "device-config.yaml"
"""Its key in a ConfigMap."""

_Section = TypeVar("_Section")
_Memory = Annotated[int, Meta(gt=0, le=2**40)]
# These are written into annotations, whose separators they must not contain.
_Word = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._+-]{0,62}\Z")]
_RESOURCE_NAMES = {
    "resourceCountName": VGPU_NUMBER,
    "resourceMemoryName": VGPU_MEMORY,
    "resourceMemoryPercentageName": VGPU_PERCENTAGE,
    "resourceCoreName": VGPU_CORES,
}


class MigProfile(Model, frozen=True):
    memory: _Memory
    count: Annotated[int, Meta(ge=0, le=64)]


class MigGroup(Model, frozen=True):
    group: _Word
    geometries: Annotated[tuple[MigProfile, ...], Meta(max_length=64)]


class MigModels(Model, frozen=True):
    models: tuple[str, ...]
    allowed_geometries: tuple[MigGroup, ...]


class Nvidia(Model, frozen=True):
    gpu_memory_factor: Annotated[int, Meta(ge=0)] = 1
    """The MiB in one unit of vGPU memory. 0 counts as 1."""
    known_mig_geometries: tuple[MigModels, ...] = ()


class VnpuTemplate(Model, frozen=True):
    name: str
    memory: _Memory


class VnpuModel(Model, frozen=True):
    common_word: _Word
    resource_name: str
    resource_memory_name: str
    memory_allocatable: _Memory
    memory_capacity: Annotated[int, Meta(ge=0, le=2**40)] = 0
    templates: tuple[VnpuTemplate, ...] = ()

    @property
    def resource_core_name(self) -> str:
        return f"{self.resource_name}-core"

    @property
    def largest_request(self) -> int:
        return max(self.memory_allocatable, self.memory_capacity)


class Vnpus(Model, frozen=True):
    hami_vnpu_core: bool = False
    configs: tuple[VnpuModel, ...] = ()


DEFAULT_VNPUS = Vnpus(
    configs=(
        VnpuModel(
            common_word="Ascend310P",
            resource_name="huawei.com/Ascend310P",
            resource_memory_name="huawei.com/Ascend310P-memory",
            memory_allocatable=21527,
            memory_capacity=24576,
            templates=tuple(VnpuTemplate(f"vir0{n}", 3072 * n) for n in (1, 2, 4)),
        ),
    )
)
"""What holds without the file."""


def read_nvidia(text: str) -> Nvidia:
    nvidia = _convert("nvidia", _document(text).get("nvidia") or {}, Nvidia)
    for entry in nvidia.known_mig_geometries:
        _check_distinct("nvidia: group", [each.group for each in entry.allowed_geometries])
    return nvidia


def read_vnpus(text: str) -> Vnpus:
    section = _document(text).get("vnpus") or []
    vnpus = _convert("vnpus", {"configs": section} if isinstance(section, list) else section, Vnpus)
    _check_distinct("vnpus: commonWord", [each.common_word for each in vnpus.configs])
    _check_distinct("vnpus: resourceName", [each.resource_name for each in vnpus.configs])
    return vnpus


def problems_in(text: str) -> list[str]:
    """What is malformed or not supported. A malformed section leaves the other one usable."""
    problems = []
    for read in (read_nvidia, read_vnpus):
        try:
            read(text)
            if read is read_nvidia:
                names = _document(text).get("nvidia") or {}
                problems += [
                    f"nvidia: {key}: renaming {usual} is not supported"
                    for key, usual in _RESOURCE_NAMES.items()
                    if (names.get(key) or usual) != usual
                ]
        except InputError as error:
            problems.append(str(error))
    return [f"{DEVICE_CONFIG}: {each}" for each in dict.fromkeys(problems)]


def _document(text: str) -> dict[str, Any]:
    with at("it is not valid YAML"):
        document = parse_config_file(text) or {}
    if not isinstance(document, dict):
        raise InputError("expected a mapping with nvidia or vnpus")
    return document


def _convert(name: str, data: object, model: type[_Section]) -> _Section:
    try:
        return msgspec.convert(data, model)
    except msgspec.ValidationError as error:
        cause, _, field = str(error).partition(" - at `$")
        raise InputError(f"{name}{field.rstrip('`')}: {cause}") from None


def _check_distinct(what: str, names: list[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise InputError(f"{what} {name[:80]!r} is listed twice")
        seen.add(name)
