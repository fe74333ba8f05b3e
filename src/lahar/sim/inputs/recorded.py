"""The annotations of an imported workload: what really happened to it, and its name in the log.

The format is stored in files, so fields may be added but never changed without a new version.
"""

from typing import Annotated, Literal

import msgspec

from lahar.api.errors import InputError

RECORDED = "lahar.dev/recorded"
DISPLAY_NAME = "lahar.dev/display-name"
"""The job's name in the log, where Kubernetes does not allow that name."""
_VERSION = 1

RecordedOutcome = Literal["completed", "failed", "cancelled", "running", "waiting"]
_Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e10)]


class Recorded(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True, gc=False):
    """What really happened to a job. Times are seconds."""

    wait: _Seconds | None
    """From its submission to its first start; None if it never started."""
    outcome: RecordedOutcome
    later_wait: _Seconds = 0.0
    """Its time in line after that, as after an eviction."""
    turnaround: _Seconds | None = None
    """From its submission to its end, if that is known."""


class _Versioned(msgspec.Struct):
    version: int


def encode_recorded(recorded: Recorded) -> str:
    return msgspec.json.encode({"version": _VERSION} | msgspec.to_builtins(recorded)).decode()


def parse_recorded(text: str) -> Recorded:
    try:
        version = msgspec.json.decode(text, type=_Versioned).version
        if version != _VERSION:
            raise InputError(f"it has version {version}, and this Lahar reads {_VERSION}")
        return msgspec.json.decode(text, type=Recorded)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"it is not as `lahar import` writes it: {error}") from None
