"""The annotations through which the scheduler and HAMi's Ascend device plugin talk."""

from collections.abc import Mapping
from itertools import groupby
from typing import Annotated, Any, NamedTuple

import msgspec

from lahar.api.device_config import VnpuModel
from lahar.api.errors import InputError, at
from lahar.scheduler.allocators.ascend.requests import ChipRequest

REGISTER = "hami.io/node-register-"
"""With a `commonWord` after it."""
HAMI_CORE = "hami-vnpu-core"
LOCK = "hami.io/mutex.lock"

_Amount = Annotated[int, msgspec.Meta(ge=0, le=2**40)]


class Chip(msgspec.Struct, frozen=True):
    """The device plugin leaves out what is zero or false."""

    id: Annotated[str, msgspec.Meta(pattern=r"^[^,:;]+\Z")]
    index: _Amount = 0
    count: _Amount = 0
    """How many containers may share it."""
    devmem: _Amount = 0
    devcore: _Amount = 0
    health: bool = False
    custominfo: Any = None

    @property
    def network(self) -> float | None:
        found = self.custominfo.get("NetworkID") if isinstance(self.custominfo, dict) else None
        return found if isinstance(found, int | float) else None


class Share(NamedTuple):
    """A share of one chip that one container has."""

    container: int
    """Its index in `ChipRequest.containers`."""
    model: VnpuModel
    chip: str
    memory: int
    cores: int
    hami_core: bool


Shares = tuple[Share, ...]
_decode_chips = msgspec.json.Decoder(Annotated[tuple[Chip, ...], msgspec.Meta(max_length=128)])


def read_chips(annotations: Mapping[str, str], word: str) -> tuple[Chip, ...]:
    with at(REGISTER + word):
        try:
            chips: tuple[Chip, ...] = _decode_chips.decode(annotations.get(REGISTER + word) or "[]")
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(str(error)) from None
        if len({chip.id for chip in chips}) < len(chips):
            raise InputError("an id is listed twice")
    return chips


def read_shares(annotations: Mapping[str, str], request: ChipRequest) -> Shares:
    """The chips that a bound pod's annotations name. Not `devices-to-allocate`, which the device
    plugin empties as it goes."""
    shares = []
    for model in dict.fromkeys(each.model for each in request.containers):
        key = f"hami.io/{model.common_word}-devices-allocated"
        for number, container in enumerate(annotations.get(key, "").split(";")):
            for entry in filter(None, container.split(":")):
                chip, *fields = entry.split(",")
                amounts = [int(n) for n in fields[1:] if n.isdecimal() and len(n) < 14]
                if len(fields) != 3 or len(amounts) != 2:
                    raise InputError(f"{key}: {entry[:80]!r} is not id,type,memory,cores")
                shares.append(Share(number, model, chip, amounts[0], amounts[1], request.hami_core))
    return tuple(shares)


def bind_annotations(request: ChipRequest, shares: Shares, node: str, now: float) -> dict[str, str]:
    stamps = ("predicate-time", "hami.io/vgpu-time", "hami.io/bind-time")
    annotations = dict.fromkeys(stamps, str(int(now)))
    annotations |= {"hami.io/vgpu-node": node, "hami.io/bind-phase": "allocating"}
    for word in dict.fromkeys(each.model.common_word for each in shares):
        own = [each for each in shares if each.model.common_word == word]
        text = "".join(
            "".join(f"{each.chip},{word},{each.memory},{each.cores}:" for each in container) + ";"
            for _, container in groupby(own, lambda each: each.container)
        )
        annotations[f"hami.io/{word}-devices-to-allocate"] = text
        annotations[f"hami.io/{word}-devices-allocated"] = text
        for_runtime = [_for_runtime(each, request) for each in own]
        annotations[f"huawei.com/{word}"] = msgspec.json.encode(for_runtime).decode()
    return annotations


def _for_runtime(share: Share, request: ChipRequest) -> dict[str, object]:
    if request.hami_core:
        return {"UUID": share.chip, "memory": share.memory, "core": share.cores}
    template = request.containers[share.container].template
    return {"UUID": share.chip, "temp": template} if template else {"UUID": share.chip}
