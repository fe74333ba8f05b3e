"""What the scheduler learns over time, as the data of a ConfigMap. Each key has its own version."""

from collections.abc import Callable, Mapping
from contextlib import suppress

import msgspec

from lahar.api.errors import InputError
from lahar.cluster.prediction.run_times import RunTimes
from lahar.cluster.state import Cluster

RUN_TIMES = "run-times.json"
FAIR_SHARE = "fair-share.json"
NODE_FAILURES = "node-failures.json"
VOLCANO_FAIR_SHARE = "state.json"
"""The key in the ConfigMap of Volcano's plugin `fairshare`."""
STATE_KEYS = (RUN_TIMES, FAIR_SHARE, NODE_FAILURES, VOLCANO_FAIR_SHARE)


class _Versioned(msgspec.Struct):
    version: int = 1


class SavedState:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._newer: set[str] = set()

    def data(self, now: float) -> dict[str, str]:
        """The keys to write. Those that a later release stored are left as they are."""
        cluster, data = self._cluster, self.fair_share_data(now)
        if cluster.predictor.run_times:
            data[RUN_TIMES] = cluster.predictor.run_times.encode()
        if cluster.node_failures.by_job:
            data[NODE_FAILURES] = cluster.node_failures.encode()
        return {key: text for key, text in data.items() if key not in self._newer}

    def fair_share_data(self, now: float) -> dict[str, str]:
        use = self._cluster.past_use
        is_due = use.half_life and use.queues and FAIR_SHARE not in self._newer
        return {FAIR_SHARE: use.encode(now)} if is_due else {}

    def volcano_data(self, now: float) -> dict[str, str]:
        use = self._cluster.past_use
        return {VOLCANO_FAIR_SHARE: use.encode(now, as_volcano=True)} if use.half_life else {}

    def restore(self, data: Mapping[str, str], now: float) -> list[str]:
        """Take over what was saved. Returns a warning for each key that cannot be read."""
        cluster = self._cluster

        def past_use(text: str) -> None:
            if cluster.past_use.half_life:
                cluster.past_use.restore(text, now)

        readers: dict[str, tuple[Callable[[str], None], str]] = {
            RUN_TIMES: (
                lambda text: cluster.predictor.adopt(RunTimes.decode(text)),
                "run times are learned afresh",
            ),
            FAIR_SHARE: (past_use, "use is counted afresh"),
            VOLCANO_FAIR_SHARE: (past_use, "it is not used"),
            NODE_FAILURES: (cluster.node_failures.restore, "failures are counted afresh"),
        }
        warnings = []
        for key, (read, consequence) in readers.items():
            try:
                if key in data:
                    read(data[key])
            except InputError as error:
                if _is_newer(data[key]):
                    self._newer.add(key)
                warnings.append(f"{key}: {error}; {consequence}")
        return warnings


def _is_newer(text: str) -> bool:
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        return msgspec.json.decode(text, type=_Versioned).version > 1
    return False
