"""The annotations that direct a simulation, and what they make a pod's containers do."""

import math
import re
from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from lahar.api.duration import parse_duration
from lahar.api.errors import InputError
from lahar.api.meta import Manifest

SUBMIT_AT = "lahar.dev/submit-at"
DELETE_AT = "lahar.dev/delete-at"
RUN_FOR = "lahar.dev/run-for"
EXIT_CODE = "lahar.dev/exit-code"
EXIT_CODE_ON_TERM = "lahar.dev/exit-code-on-term"
EVICT_AFTER = "lahar.dev/evict-after"
KUBELET = "lahar.dev/kubelet"
PROVISION_TIME = "lahar.dev/provision-time"

_SHELLS = ("sh", "bash", "ash", "dash", "zsh")
_SLEEP = re.compile(
    r"\s*(?:exec\s+)?(?:\S*/)?sleep\s+(\d{1,9}(?:\.\d{0,9})?|\.\d{1,9})([smhd]?)\s*;?\s*", re.ASCII
)
_SLEEP_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


class Script(NamedTuple):
    """How a simulated pod's containers behave once they have started."""

    seconds: float
    """How long the containers run; infinity if they never exit."""
    exit_code: int
    exit_code_on_term: int = 143
    """How they exit when they are told to stop."""
    evict_after: float = math.inf
    """How long they run before the kubelet evicts the pod for overfilling its storage."""


class KubeletState(StrEnum):
    UP = "up"
    REJECTING = "rejecting"
    """It fails new pods, as when something that no scheduler sees fills the node."""
    EVICTING = "evicting"
    """The node is short of memory: it evicts its pods, and rejects new ones."""
    DOWN = "down"
    """The node is off. It reports nothing, and has lost its containers when it comes back."""


def script_of(pod: Manifest) -> Script:
    """What a pod, or a pod template, does once it is started."""
    annotations = pod.get("metadata", {}).get("annotations", {})
    if RUN_FOR in annotations:
        seconds = parse_duration(annotations[RUN_FOR])
    else:
        seconds = max(map(_sleep_of, pod.get("spec", {}).get("containers", ())), default=math.inf)
    script = Script(
        seconds, parse_exit_code(annotations[EXIT_CODE]) if EXIT_CODE in annotations else 0
    )
    if EXIT_CODE_ON_TERM in annotations:
        script = script._replace(exit_code_on_term=parse_exit_code(annotations[EXIT_CODE_ON_TERM]))
    if EVICT_AFTER in annotations:
        script = script._replace(evict_after=parse_duration(annotations[EVICT_AFTER]))
    return script


def kubelet_state(annotations: Mapping[str, str]) -> KubeletState:
    """Return the state of the kubelet that a node's annotations ask for."""
    return parse_kubelet_state(annotations.get(KUBELET, KubeletState.UP))


def parse_kubelet_state(text: str) -> KubeletState:
    try:
        return KubeletState(text.strip())
    except ValueError:
        raise InputError(f"{text[:60]!r} is not one of {', '.join(KubeletState)}") from None


def parse_exit_code(text: str) -> int:
    if not re.fullmatch(r"\d{1,3}", text.strip(), re.ASCII) or int(text) > 255:
        raise InputError(f"{text[:60]!r} is not an exit code from 0 to 255")
    return int(text)


def _sleep_of(container: Mapping[str, list[str]]) -> float:
    words = [*container.get("command", ()), *container.get("args", ())]
    is_shell = len(words) >= 3 and words[0].rpartition("/")[2] in _SHELLS
    if is_shell and words[1].startswith("-") and "c" in words[1]:
        words = [words[2]]
    sleep = _SLEEP.fullmatch(" ".join(words))
    return float(sleep[1]) * _SLEEP_UNITS[sleep[2]] if sleep else math.inf
