"""A waiting job's estimated start."""

from typing import Literal, NamedTuple

from lahar.api.meta import timestamp

NoEstimate = Literal["stopped", "no end known", "too far", "not yet"]
"""Why a job has none: no pod's end would start it; it waits for pods with no known end; too many
jobs start first; or the estimates have not been worked out since it began to wait."""


class Estimate(NamedTuple):
    start: float
    earliest: float | None = None
    """Set if the estimate rests on predicted run times: the start if pods end early."""
    latest: float | None = None
    """The start if they end late, if the job would then start within the forecast."""

    @property
    def predicted(self) -> bool:
        return self.earliest is not None

    def times(self) -> tuple[str | None, ...]:
        """Its three times as timestamps."""
        return tuple(None if each is None else timestamp(round(each)) for each in self)


def basis(earliest: str | None, latest: str | None) -> str:
    """What an estimate with this range, or with none, assumes."""
    if earliest is None:
        return "if pods run to their time limits and no job arrives"
    span = f"between {earliest} and {latest}" if latest else f"not before {earliest}"
    return f"predicted from earlier run times: likely {span}, if no job arrives"
